"""Finding the image files that a manifest's rows name."""

import os
import re
import unicodedata
from collections import defaultdict
from functools import cache
from pathlib import Path

from ..core.names import plain_name
from .folder_levels import children
from .image_folder import image_suffixes
from .sheet import Sheet

ROWS_TRIED = 20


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
