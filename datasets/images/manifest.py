"""Images listed in a table, or in lists of "path label" lines as DomainNet, Office-Home and PACS publish them."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import repeat
from pathlib import Path, PureWindowsPath
from typing import ClassVar

import numpy as np
import pyarrow as pa
from PIL import Image

from ..core.errors import InputError, listing
from ..core.names import plain_name
from ..storage.folders import Folders
from ..tables.csv_file import open_text
from ..tables.files import is_parquet, matching_files, read_file
from ..tables.number_text import is_measurement, regression_refusal
from ..tables.roles import SHEET_OPTIONS, Annotations, ColumnNames, SheetData
from ..tables.sheet import Coded, Sheet, text_column
from .dataset import ImageFile, OwnImages
from .folder import children, image_suffixes

# A path may have spaces, and so may a label that is not a number.
LINE = re.compile(r'"?(?P<path>.+(?P<suffix>\.[^\W\d]\w*))"?\s+(?P<label>\S+|[^\W\d][^\t]*)')
ROWS_TRIED = 20


class ManifestColumns(ColumnNames):
    """What the file calls its columns."""

    path: str = "path"
    """The column with each image's path."""


class Manifest(OwnImages, SheetData):
    """Images listed in a CSV, parquet or JSON lines file, or in text files of "path label" lines."""

    columns: ManifestColumns = ManifestColumns()
    """What the file calls its path, label, environment, group, unit and split."""
    root: Path | None = None
    """The folder that relative image paths start from. By default the manifest's own, or one named like it."""
    strip_prefix: str = ""
    """Removed from the start of each listed path, such as the folder on the machine where the list was made."""

    not_in_key: ClassVar[tuple[str, ...]] = (*OwnImages.not_in_key, *SHEET_OPTIONS, "strip_prefix")

    def annotations(self) -> Annotations:
        listed = self._annotate(self._read_files(self.columns, _read), self.columns, numbers_as_names=True)
        if is_measurement(listed.labels):
            problem = regression_refusal(f"the label {self.columns.label!r}", listed.labels)
            raise InputError(f"{self.path}: {problem} If each value is a class, start it with a letter.")
        return listed

    def own_files(self) -> list[Path]:
        return [*matching_files(self.path), *(file.path for file in self.files())]

    def image_root(self, folders: Folders) -> Path:
        return self._root()

    def _root(self) -> Path:
        return self.root or next(folder for folder in self.path.parents if "*" not in str(folder) or folder.exists())

    def files(self) -> list[ImageFile]:
        listed, root = self.annotations(), self._root()
        sheet = listed.sheet
        names = sheet.columns[sheet.position(self.columns.path, "columns.path")].to_pylist()
        require_one_numbering(sheet, names, listed.labels)
        if prefix := self.strip_prefix:
            names = [name.removeprefix(prefix).lstrip("/\\") if name.startswith(prefix) else name for name in names]
        annotations = (each or repeat(None) for each in (listed.attributes, listed.units, listed.official))
        labels, unlabelled = listed.labels.cells(), self.unlabelled_environments()
        examples = zip(
            locate_all(sheet, names, root, bool(self.root)), listed.environments, labels, *annotations, strict=False
        )
        files, problems, relabelled = [], [], []
        first_row: dict[tuple[Path, str, str | None], int] = {}
        first_use: dict[Path, int] = {}
        for row, (path, environment, label, attribute, unit, split) in enumerate(examples):
            if isinstance(path, str):
                problems.append(f"{sheet.place(row)}{path}")
            # PACS's test lists repeat its other lists. Such copies never train in a run that tests them.
            elif (first := first_row.setdefault((path, environment, split), row)) != row:
                problems.append(f"{sheet.place(row)}: {names[row]} is listed again, after {sheet.place(first)}")
            elif environment not in unlabelled and labels[first := first_use.setdefault(path, row)] != label:
                relabelled.append(f"{path} is {labels[first]} ({sheet.place(first)}) and {label} ({sheet.place(row)})")
            else:
                files.append(ImageFile(environment, label, path, attribute, unit, split))
        if problems and files:
            raise InputError(f"{listing(str(self.path), problems)}\nCorrect or remove those rows.")
        if problems:
            advice = "Set `root` to the folder that the paths start from, and `strip_prefix` to any part to remove."
            raise InputError(f"{listing(str(self.path), problems, 3)}\n{advice}")
        if relabelled:
            raise InputError(
                f"{listing('these files have two labels', relabelled, 5)}\nGive each one label. If each list has a "
                "folder of its own, name the folder like the list, and set `root` to the one that holds them all."
            )
        return files


def _read(file: Path, needed: dict[str, str], header: Sequence[str]) -> Sheet:
    if not (header or is_parquet(file)) and is_list_file(file):
        return read_list_file(file)
    return read_file(file, needed, header, whole_rows=False)


def is_list_file(path: Path) -> bool:
    with open_text(path) as file:
        first = next((line.strip() for line in file if _has_content(line)), "")
    match = LINE.match(first)
    return match is not None and match["suffix"].lower() in Image.registered_extensions()


def read_list_file(path: Path) -> Sheet:
    with open_text(path) as file:
        lines = {number: line.strip() for number, line in enumerate(file, 1) if _has_content(line)}
    paths, labels, problems = [], [], []
    for number, line in lines.items():
        if match := LINE.fullmatch(line):
            paths.append(match["path"])
            labels.append(match["label"])
        else:
            problems.append(f"line {number} is not a path and one label: {line[:80]!r}")
    if problems:
        raise InputError(listing(str(path), problems))
    columns = [text_column(pa.array(cells, pa.large_string())) for cells in (paths, labels)]
    return Sheet(path, ["path", "label"], columns, np.array(list(lines)), " ")


def _has_content(line: str) -> bool:
    return bool(line.strip()) and not line.startswith("# ")


def require_one_numbering(sheet: Sheet, paths: list[str], labels: Coded) -> None:
    """Lists from different sources number the classes differently. It shows if each class has a folder."""
    if sheet.files is None or not all(map(str.isdecimal, labels.values)):
        return
    folders = Coded.of(text_column(pa.array([re.sub(r"[/\\][^/\\]*$", "", path) for path in paths], pa.string())))
    folders = folders.renamed(lambda folder: PureWindowsPath(folder).name)
    triples = np.column_stack([sheet.files.codes, folders.codes, labels.codes])
    distinct, rows = np.unique(triples, axis=0, return_index=True)
    if any(len(np.unique(distinct[:, [0, other]], axis=0)) < len(distinct) for other in (1, 2)):
        return
    uses: dict[int, dict[int, int]] = defaultdict(dict)
    for (_, folder, label), row in zip(distinct.tolist(), rows.tolist(), strict=True):
        uses[folder].setdefault(label, row)
    problems = [
        f"{folders.values[folder]} is "
        + " but ".join(f"{labels.values[label]} ({sheet.place(row)})" for label, row in by_label.items())
        for folder, by_label in uses.items()
        if len(by_label) > 1
    ]
    if problems:
        raise InputError(listing("the lists number their classes differently; give each class one number", problems, 5))


def locate_all(sheet: Sheet, names: list[str], root: Path, root_is_given: bool) -> list[Path | str]:
    """Each row's file, or what is wrong with it, worded to follow the row's place."""
    by_stem, found = cache(_images_by_stem), dict[int, Path | str]()

    def files_named(folder: Path, name: str) -> list[Path]:
        """Allows for Windows backslashes, for either Unicode form of accents, and for a name without its suffix."""
        forward = name.replace("\\", "/")
        spellings = dict.fromkeys([name, forward, plain_name(forward), unicodedata.normalize("NFD", forward)])
        if exact := next((path for spelling in spellings if os.path.isfile(path := folder / spelling)), None):
            return [exact]
        return by_stem((path := folder / forward).parent).get(plain_name(path.name), []) if name else []

    for file in sheet.files.values if sheet.files else [str(sheet.path)]:
        rows = sheet.files.rows_with(file).tolist() if sheet.files else range(len(names))
        folders = _folders(Path(file), root, root_is_given)
        folder = next(
            (each for each in folders if any(files_named(each, names[row]) for row in rows[:ROWS_TRIED])), root
        )
        for row in rows:
            if len(paths := files_named(folder, names[row])) == 1:
                found[row] = paths[0]
            elif paths:
                found[row] = f": {names[row]} could be {' or '.join(path.name for path in paths)}; add its suffix"
            else:
                found[row] = f": there is no file {folder / names[row]}" if names[row] else " has no path"
    return [found[row] for row in range(len(names))]


def _folders(file: Path, root: Path, root_is_given: bool) -> list[Path]:
    """Where a list's paths may start. MNIST-M has mnist_m_train_labels.txt beside the folder mnist_m_train."""
    ends = [match.start() for match in re.finditer(r"(?<=.)[-_. ]", file.name)]
    home = root if root_is_given else file.parent
    return [root, home, *(home / file.name[:end] for end in reversed(ends))]


def _images_by_stem(folder: Path) -> dict[str, list[Path]]:
    images, suffixes = defaultdict(list), image_suffixes()
    for path in map(Path, children(folder) if os.path.isdir(folder) else []):
        if path.suffix.lower() in suffixes:
            images[plain_name(path.stem)].append(path)
    return images
