"""Images listed in a table, or in lists of paths and labels."""

from itertools import repeat
from pathlib import Path
from typing import ClassVar

from ..core.errors import InputError, listing
from ..storage.folders import Folders
from .columns import Annotations, ColumnNames
from .image_files import ImageFile
from .images import OwnImages
from .list_file import is_list_file, read_list_file, require_one_numbering
from .listed_paths import locate_all
from .quantities import is_measurement, regression_refusal
from .sheet import Sheet
from .sheet_data import SHEET_OPTIONS, SheetData
from .sheet_files import is_parquet, matching_files, read_file, read_files


class ManifestColumns(ColumnNames):
    """What the file calls its columns."""

    path: str = "path"
    """The column with each image's path."""


class Manifest(OwnImages, SheetData):
    """Images listed in a CSV or parquet file, or in text files of "path label" lines."""

    columns: ManifestColumns = ManifestColumns()
    """What the file calls its path, label, environment, group, unit and split."""
    root: Path | None = None
    """The folder that relative image paths start from. By default the manifest's own, or one named like it."""
    strip_prefix: str = ""
    """Removed from the start of each listed path, such as the folder on the machine where the list was made."""

    not_in_key: ClassVar[tuple[str, ...]] = (*OwnImages.not_in_key, *SHEET_OPTIONS, "strip_prefix")
    cache_salt: ClassVar[str] = "shiftsweep.datasets.manifest"

    def annotations(self) -> Annotations:
        listed = self._annotate(read_files(self.path, self._read), self.columns, numbers_as_names=True)
        if is_measurement(listed.labels):
            problem = regression_refusal(f"the label {self.columns.label!r}", listed.labels)
            raise InputError(f"{self.path}: {problem} If each value is a class, start it with a letter.")
        return listed

    def _read(self, file: Path) -> Sheet:
        if not (self.header or is_parquet(file)) and is_list_file(file):
            return read_list_file(file)
        return read_file(file, self.columns.needed(), self.header, whole_rows=False)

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
        labels = listed.labels.cells()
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
            elif labels[first := first_use.setdefault(path, row)] != label:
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
