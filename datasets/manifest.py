"""Images listed in a CSV file of path, label and environment."""

import csv
import io
import os
import unicodedata
from pathlib import Path

from .errors import InputError, listing
from .images import ImageFile, OwnImages
from .names import ambiguous_names, plain_name

COLUMNS = ("path", "label", "environment")
SEPARATORS = ",;\t|"
MOST_TITLE_LINES = 20


class Manifest(OwnImages):
    path: Path
    root: Path | None = None
    """What relative image paths start from. By default the manifest's folder."""

    def environments(self) -> list[str]:
        return sorted({environment for _, _, _, environment in read_manifest(self.path)})

    def own_files(self) -> list[Path]:
        return [self.path, *(file.path for file in self.files())]

    def files(self) -> list[ImageFile]:
        root, files, problems = self.root or self.path.parent, [], []
        first_line: dict[tuple[Path, str], int] = {}
        for line, name, label, environment in read_manifest(self.path):
            path = _locate(root, name)
            if path is None:
                problems.append(f"line {line}: there is no file {root / name}")
            elif first_line.setdefault((path, environment), line) != line:
                problems.append(f"line {line}: {name} is listed again, after line {first_line[path, environment]}")
            else:
                files.append(ImageFile(environment, label, path))
        if problems:
            raise InputError(listing(str(self.path), problems))
        return files


def _locate(root: Path, name: str) -> Path | None:
    """The file, also where Windows wrote the separators or macOS the accents."""
    forward = name.replace("\\", "/")
    spellings = dict.fromkeys([name, forward, plain_name(forward), unicodedata.normalize("NFD", forward)])
    return next((path for spelling in spellings if os.path.isfile(path := root / spelling)), None)


def read_manifest(path: Path) -> list[tuple[int, str, str, str]]:
    """Line number, path, label and environment of each row."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"cannot read the manifest {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. In a spreadsheet, save it as 'CSV UTF-8'.") from None
    lines = io.StringIO(text).readlines()
    header_line, separator, header = _find_header(path, lines)
    positions = [header.index(column) for column in COLUMNS]
    reader = csv.reader(lines[header_line:], delimiter=separator, skipinitialspace=True)
    rows, problems = [], []
    try:
        for cells in reader:
            line, cells = header_line + reader.line_num, [cell.strip() for cell in cells]
            if not any(cells) or [cell.lower() for cell in cells] == header:
                continue
            values = [cells[position] if position < len(cells) else "" for position in positions]
            if any(cells[len(header) :]):
                problems.append(f"line {line} has more cells than the header; quote a value that holds {separator!r}")
            elif "" in values:
                problems.append(f"line {line} has no {COLUMNS[values.index('')]}")
            else:
                rows.append((line, values[0], plain_name(values[1]), plain_name(values[2])))
    except csv.Error as error:
        problems.append(f"line {header_line + reader.line_num}: {error}")
    problems += ambiguous_names("label", {row[2] for row in rows}) + ambiguous_names(
        "environment", {row[3] for row in rows}
    )
    if problems or not rows:
        raise InputError(listing(str(path), problems or ["it lists no images"]))
    return rows


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line that names the three columns. It also settles the separator."""
    for number, line in enumerate(lines[:MOST_TITLE_LINES], 1):
        for separator in SEPARATORS:
            cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
            header = [cell.strip().lower() for cell in cells]
            if set(COLUMNS) <= set(header):
                if twice := [column for column in COLUMNS if header.count(column) > 1]:
                    raise InputError(f"{path}, line {number}: two columns are named {twice[0]!r}")
                return number, separator, header
    first = lines[0].strip()[:80] if lines else ""
    raise InputError(f"{path} needs a header with the columns {', '.join(COLUMNS)}. Its first line is {first!r}.")
