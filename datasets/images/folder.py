"""Images kept as root/environment/class/, with any depth of folders beneath, and perhaps a level of splits."""

import logging
import os
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

from PIL import Image

from ..core.errors import InputError, listing
from ..core.names import ambiguous_names, missing_values, plain_name
from ..own import ONLY_ENVIRONMENT, DividedData, Division
from ..split_names import LEAVE_OUT, SPLIT_NAME, SplitValues, are_split_names
from ..storage.folders import Folders
from .dataset import ImageFile, OwnImages

SYSTEM_FILES = {"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "system volume information", "@eadir"}
log = logging.getLogger("shiftsweep")
# Image formats that Pillow may not open. They must raise an error, not be skipped.
UNSUPPORTED_IMAGES = {".heic", ".heif", ".jxl", ".dng", ".cr2", ".nef", ".arw", ".dcm", ".svg"}
# Pillow registers these, but in an image folder they are documents or data.
NOT_IMAGES = {".pdf", ".ps", ".eps", ".h5", ".hdf", ".mpg", ".mpeg", ".bufr", ".grib"}


class Branch(NamedTuple):
    """A folder that holds class folders."""

    folder: Path
    environment: str
    split: str | None = None
    """As its folder is named."""
    splits_in_classes: bool = False


def children(folder: Path) -> list[os.DirEntry[str]]:
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"cannot read the folder {folder}: {error.strerror}") from None
    return [entry for entry in entries if not entry.name.startswith(".") and entry.name.lower() not in SYSTEM_FILES]


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in children(folder) if entry.is_dir()]


def are_splits(folders: list[Path], named: Collection[str] = ()) -> bool:
    """`named` are the folder names that the sweep file calls splits."""
    names = [folder.name for folder in folders]
    return are_split_names(names) or any(name in named for name in names)


def has_only_splits_and_classes(root: Path, named: Collection[str] = ()) -> bool:
    """Whether the layout is root/split/class."""
    return are_splits(top := subfolders(root), named) and not _hold_environments(top)


def find_branches(root: Path, top: list[Path], named: Collection[str] = (), top_splits: bool = True) -> list[Branch]:
    """Beneath these folders of `root`. Without `top_splits`, root/train/class has an environment named `train`."""
    if are_splits(top, named) and _hold_environments(top):
        branches = [Branch(each, plain_name(each.name), split.name) for split in top for each in subfolders(split)]
    elif are_splits(top, named) and top_splits:
        branches = [Branch(split, ONLY_ENVIRONMENT, split.name) for split in top]
    elif top and all(are_splits(below := subfolders(each), named) and not subfolders(below[0]) for each in top):
        return [Branch(root, ONLY_ENVIRONMENT, splits_in_classes=True)]
    else:
        environments = _unwrapped([Branch(folder, plain_name(folder.name)) for folder in top])
        return [branch for environment in environments for branch in _by_split(environment, named)]
    return _unwrapped(branches)


def _hold_environments(splits: list[Path]) -> bool:
    """The folders in these are environments, not classes, if the same names recur inside different ones."""
    pairs = {(each.name, inner.name) for split in splits for each in subfolders(split) for inner in subfolders(each)}
    return sum(count > 1 for count in Counter(inner for _, inner in pairs).values()) > 1


def _unwrapped(branches: list[Branch]) -> list[Branch]:
    """Passes through a folder that lies between every branch and its classes, like Office-31's `images`."""
    beneath = [subfolders(branch.folder) for branch in branches]
    names = {folder.name for folders in beneath for folder in folders}
    if len(names) == 1 and all(folders and len(subfolders(folders[0])) > 1 for folders in beneath):
        return [branch._replace(folder=folders[0]) for branch, folders in zip(branches, beneath, strict=True)]
    return branches


def _by_split(environment: Branch, named: Collection[str]) -> list[Branch]:
    folders = subfolders(environment.folder)
    is_lone_split = len(folders) == 1 and SPLIT_NAME.fullmatch(folders[0].name) and subfolders(folders[0])
    if is_lone_split or are_splits(folders, named):
        return _unwrapped([environment._replace(folder=folder, split=folder.name) for folder in folders])
    return [environment._replace(splits_in_classes=bool(folders) and are_splits(subfolders(folders[0]), named))]


class FolderContents(NamedTuple):
    images: list[ImageFile]
    """Their splits are still as the folders are named."""
    skipped: list[Path]
    """Files in class folders whose suffix is not an image's."""


def image_suffixes() -> set[str]:
    return (set(Image.registered_extensions()) | UNSUPPORTED_IMAGES) - NOT_IMAGES


def files_beneath(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    for entry in children(folder):
        if entry.is_dir():
            # Resolving is slow, so it is left out for the usual class folder, which holds only files.
            inside = (*above, folder.resolve())
            if Path(entry).resolve() in inside:
                raise InputError(f"{entry.path} links to a folder that contains it")
            yield from files_beneath(Path(entry), inside)
        else:
            yield folder / entry.name


def find_images(root: Path, only: list[str] | None = None, allow_empty: bool = False) -> FolderContents:
    """The files of every environment, or of `only` some. Raises if the layout is wrong."""
    top = [folder for folder in subfolders(root) if not only or folder.name in only]
    return _contents(root, find_branches(root, top, top_splits=False), allow_empty)


def _contents(root: Path, branches: list[Branch], allow_empty: bool = False) -> FolderContents:
    suffixes = image_suffixes()
    files, skipped, problems = [], [], []
    for branch in branches:
        if not subfolders(branch.folder):
            problems.append(f"{branch.folder} has no class folders; if it has no labels, name it in `unlabelled_envs`")
            continue
        for entry in children(branch.folder):
            path = branch.folder / entry.name
            if entry.is_dir():
                beneath, label = list(files_beneath(path)), plain_name(path.name)
                images = [file for file in beneath if file.suffix.lower() in suffixes]
                skipped += [file for file in beneath if file.suffix.lower() not in suffixes]
                files += [ImageFile(branch.environment, label, file, split=_split(branch, file)) for file in images]
                if not images and not allow_empty:
                    problems.append(f"{path} is a class folder with no images")
            elif path.suffix.lower() in suffixes:
                problems.append(f"{path} is in no class folder")
    problems += ambiguous_names("class", (file.label for file in files))
    # A script that sorts images by a column with missing values creates a folder `nan`.
    problems += missing_values("class", (file.label for file in files if file.label.lower() == "nan"))
    if problems:
        raise InputError(listing(f"{root} is not laid out as root/environment/class/image", problems))
    return FolderContents(files, skipped)


def _split(branch: Branch, image: Path) -> str | None:
    if not branch.splits_in_classes:
        return branch.split
    _, *folders, _ = image.parts[len(branch.folder.parts) :]
    return folders[0] if folders else None


class ImageFolder(OwnImages, DividedData):
    """Images in root/environment/class/. A level of folders such as `train` and `test` gives official splits."""

    root: Path
    """The folder that holds one folder for each environment, each with one folder for each class."""
    splits: SplitValues | None = None
    """What the folders call the official splits, such as {test: val}."""
    ignore_split: bool = False
    """Accept folders such as `train` and `test`, and read them alike."""

    not_in_key: ClassVar[tuple[str, ...]] = (*OwnImages.not_in_key, "splits", "ignore_split")

    def for_environments(self, named: Collection[str]) -> Self:
        # With `test_envs: [test]`, the folders of root/split/class are environments.
        if set(named) - {ONLY_ENVIRONMENT} and not self.splits and has_only_splits_and_classes(self.root):
            return self.model_copy(update={"ignore_split": True})
        return self

    def read_division(self) -> Division:
        branches = self._branches()
        if any(branch.split or branch.splits_in_classes for branch in branches) and not self.ignore_split:
            files = self.files()
            return Division.of([file.environment for file in files], [file.split or "" for file in files], False)
        names, top = [branch.environment for branch in branches + self._unlabelled_branches()], subfolders(self.root)
        if len(set(names)) < 2 or len({plain_name(folder.name) for folder in top}) < len(top):
            raise InputError(f"{self.root} needs two or more distinct folders, as root/environment/class/image")
        return Division.of(names, None, False)

    def image_root(self, folders: Folders) -> Path:
        return self.root

    def files(self) -> list[ImageFile]:
        files, suffixes = self._labelled_files(), image_suffixes()
        for branch in self._unlabelled_branches():
            if not (images := [path for path in files_beneath(branch.folder) if path.suffix.lower() in suffixes]):
                raise InputError(f"{branch.folder} has no images")
            # They borrow a label and a split, which are never read.
            files += [files[0]._replace(environment=branch.environment, path=path) for path in images]
        return files

    def _labelled_files(self) -> list[ImageFile]:
        files = self._contents().images
        if self.ignore_split:
            return [file._replace(split=None) if file.split else file for file in files]
        found = {(file.environment, file.split) for file in files if file.split}
        found |= {(branch.environment, branch.split) for branch in self._branches() if branch.split}
        if not found and self.splits:
            raise InputError(f"`splits` is given, but no level of {self.root} has folders of those names")
        if not found:
            _refuse_deeper_splits(files)
            return files
        if unsplit := [str(file.path) for file in files if not file.split]:
            raise InputError(
                listing(f"{self.root} has folders such as `train` and `test`, but these images are in none", unsplit, 5)
                + "\nMove them into one, or set `ignore_split: true` to read all folders alike."
            )
        meanings = (self.splits or SplitValues()).meanings(found)
        return [file._replace(split=split) for file in files if (split := meanings[file.split or ""]) != LEAVE_OUT]

    def write(self, folders: Folders, entry: Path) -> None:
        if skipped := self._contents().skipped:
            log.warning(listing("Skipped, because their names are not those of images", list(map(str, skipped))))
        super().write(folders, entry)

    def _branches(self) -> list[Branch]:
        named = [value for _, values in self.splits or () for value in values]
        top = [each for each in subfolders(self.root) if plain_name(each.name) not in self.unlabelled_environments()]
        return find_branches(self.root, top, named, top_splits=not self.ignore_split)

    def _unlabelled_branches(self) -> list[Branch]:
        branches = [Branch(folder, plain_name(folder.name)) for folder in subfolders(self.root)]
        return [branch for branch in branches if branch.environment in self.unlabelled_environments()]

    def _contents(self) -> FolderContents:
        # What is left out need not have class folders, as an unlabelled test set has none.
        left_out = self.splits.leave_out if self.splits else ()
        return _contents(self.root, [branch for branch in self._branches() if branch.split not in left_out])


def _refuse_deeper_splits(files: list[ImageFile]) -> None:
    inside: dict[tuple[str, str], set[str]] = {}
    for file in files:
        inside.setdefault((file.environment, file.label), set()).add(file.path.parent.name)
    for (environment, label), names in inside.items():
        if are_split_names(names):
            raise InputError(
                f"the level {' and '.join(sorted(names))} in {environment}/{label} looks like a division into training "
                "and test examples. To follow it, put such folders directly in every class, or list the images in a "
                "Manifest. If it means something else, or its test part may train, set `ignore_split: true`"
            )
