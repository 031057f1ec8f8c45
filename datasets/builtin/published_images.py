"""Published sets of image files: finding a copy or getting one, counting it, and naming its edition."""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from ..base import Outline
from ..core.errors import InputError, listing
from ..images.dataset import ImageDataset, ImageFile, OwnImages, identity_of, in_content_order
from ..images.decoding import Decoding
from ..images.folder import find_images, subfolders
from ..storage.archives import parquet_classes, parquet_rows, place_in
from ..storage.downloads import Mirror, unpack_first
from ..storage.folders import DiskNeeds, Folders

AS_DOWNLOADED = ".downloaded-content"
"""Beside the images of a download: the hash that they had when they were unpacked."""
Counts = Mapping[str, int | Sequence[int]]
"""For each environment, in DomainBed's order: its images, in all or by class."""


class PublishedImages(ImageDataset):
    """A sweep is planned before the download, under the identity that the download will have.

    That is `published_content`, where the hash of the published images is known. Elsewhere it is a fixed text, which
    only an untouched download gets. Any other copy is known by the hash of its images, since a resized or relabelled
    edition has the same counts.
    """

    places: ClassVar[tuple[str, ...]]
    """Where a copy or its archive may lie in the data folder. Downloads go to the first."""
    mirrors: ClassVar[Sequence[Mirror]]
    """Each is the publisher's own, or is fixed by a checksum, a revision or a size."""
    file_bytes: ClassVar[int]
    """Of all the images, rounded down."""
    download_bytes: ClassVar[int | None] = None
    """Rounded down, where the download is larger than the images that are kept."""
    published_content: ClassVar[str | None] = None
    centre: ClassVar[tuple[float, float]] = (1, 1)
    """The share of each image's width and height that the literature keeps."""

    @abstractmethod
    def parts(self, root: Path) -> list[Path]:
        """The files and folders of this dataset that are directly in `root`. Empty if it holds no copy."""

    @abstractmethod
    def counted_images(self, root: Path) -> list[ImageFile]:
        """The images of a copy, once `require_counts` has accepted them."""

    def decoding(self) -> Decoding:
        return super().decoding()._replace(as_benchmark=True, centre=self.centre)

    def identity(self, folders: Folders) -> str:
        published = self.published_content or f"{type(self).__name__} as published"
        if not (root := self._find(folders)):
            return published
        content, noted = self._content(root, folders), root / AS_DOWNLOADED
        return published if noted.is_file() and noted.read_text() == content else content

    def _cache_identity(self, folders: Folders) -> str:
        return super().identity(folders) if self._find(folders) else self.identity(folders)

    def disk_needs(self, folders: Folders) -> DiskNeeds:
        needs = super().disk_needs(folders)
        if self._find(folders):
            return needs
        files = {file for mirror in self.mirrors for file in mirror.found(folders, self.places)}
        have = sum(file.stat().st_size for file in [*files, *(folders.downloads / self.places[0]).glob(".*.part")])
        return needs.plus(downloads=max(0, (self.download_bytes or self.file_bytes) - have), cache=self.file_bytes)

    def prepare(self, folders: Folders, train_envs: list[str], test_envs: list[str]) -> Path:
        # Download first, because the cache entry is named after a hash of the images.
        if not self._find(folders):
            folders.entry(self.unpacked_entry, lambda entry: self._download(folders, entry))
        return super().prepare(folders, train_envs, test_envs)

    def raw_copies(self, folders: Folders) -> dict[str, Path]:
        if root := self._find(folders):
            paths = [*self.parts(root), *root.glob(AS_DOWNLOADED)]
        else:
            paths = [file for mirror in self.mirrors for file in mirror.found(folders, self.places)]
        return {f"{self.places[0]}/{path.name}": path for path in paths}

    def image_root(self, folders: Folders) -> Path:
        if not (root := self._find(folders)):
            raise InputError(
                f"the images of {type(self).__name__} are gone. Delete {folders.entry_path(self.unpacked_entry)}, "
                "if it is there, and launch again."
            )
        return root

    def image_files(self, folders: Folders) -> list[ImageFile]:
        return self._counted_copy(self.image_root(folders))

    def require_counts(self, cells: Iterable[str], *editions: Mapping[str, int]) -> None:
        """`cells` says for each image what it counts toward. A message compares with the nearest edition."""
        found = Counter(cells)
        expected = min(map(Counter, editions), key=lambda counts: (counts - found).total() + (found - counts).total())
        if wrong := [cell for cell in sorted(expected | found) if found[cell] != expected[cell]]:
            heading = (
                f"an incomplete or altered {type(self).__name__} ({found.total():,} of {expected.total():,} images)"
            )
            lines = [f"{cell} has {found[cell]:,} images, not {expected[cell]:,}" for cell in wrong]
            raise InputError(listing(heading, lines, limit=5))

    def _counted_copy(self, root: Path) -> list[ImageFile]:
        try:
            return self.counted_images(root)
        except InputError as error:
            raise InputError(
                f"{root}: {error}\nComplete it, or move it away to have {type(self).__name__} downloaded. "
                "To train on it as it is, `use: ImageFolder` or `use: Manifest`."
            ) from None

    def _content(self, root: Path, folders: Folders) -> str:
        return identity_of(in_content_order(self._counted_copy(root), folders))

    @property
    def unpacked_entry(self) -> str:
        """The name of the cache entry that holds a download as image files."""
        return f"{type(self).__name__}-files"

    def _find(self, folders: Folders) -> Path | None:
        places = [*self._candidates(folders), folders.entry_path(self.unpacked_entry)]
        return next(filter(None, map(self._copy_in, places)), None)

    def _candidates(self, folders: Folders) -> list[Path]:
        return folders.find(*self.places, accept=Path.is_dir)

    def _copy_in(self, place: Path) -> Path | None:
        """The folder itself, or the one that an archive made in it."""
        if not place.is_dir():
            return None
        return next((folder for folder in [place, *subfolders(place)] if self.parts(folder)), None)

    def _download(self, folders: Folders, entry: Path) -> None:
        def check() -> None:
            self.counted_images(self._copy_in(entry) or entry)

        try:
            is_published = unpack_first(self.mirrors, folders, self.places, entry, check)
        except InputError as error:
            raise InputError(
                f"no mirror gave {type(self).__name__}.\n{error}\n"
                f"An unpacked copy in {folders.data / self.places[0]} will do as well."
            ) from None
        if is_published and not self.published_content and (root := self._copy_in(entry)):
            (root / AS_DOWNLOADED).write_text(self._content(root, folders))


class ClassFolders(PublishedImages):
    classes: ClassVar[int | Sequence[str]]
    """Their names, if `counts` is by class. Otherwise their number."""
    counts: ClassVar[Counts]
    other_editions: ClassVar[Sequence[Counts]] = ()
    other_names: ClassVar[Mapping[str, str]] = {}
    """Folder names that stand for an environment. Case, spaces and punctuation never matter."""

    defaults: ClassVar[dict[str, Any]] = OwnImages.defaults | {
        "model": "resnet50",
        "augment": True,
        "max_steps": 5000,
        "eval_every": 300,
    }

    def environments(self) -> list[str]:
        return list(self.counts)

    def outline(self) -> Outline:
        sizes = {name: count if isinstance(count, int) else sum(count) for name, count in self.counts.items()}
        return Outline(
            sizes, self.classes if isinstance(self.classes, int) else len(self.classes), self.decoding().shape
        )

    def parts(self, root: Path) -> list[Path]:
        return [folder for folder in subfolders(root) if self._environment(folder.name) in self.counts]

    def counted_images(self, root: Path) -> list[ImageFile]:
        names = [folder.name for folder in self.parts(root)]
        # A class may be absent from an environment, and the counts show whether it should be.
        found = find_images(root, names, allow_empty=True).images if names else []
        environments = {name: self._environment(name) for name in {file.environment for file in found}}
        known = {} if isinstance(self.classes, int) else {_loose(name): name for name in self.classes}
        labels = {label: known.get(_loose(label), label) for label in {file.label for file in found}}
        files = [ImageFile(environments[file.environment], labels[file.label], file.path) for file in found]
        cells = (f"{file.environment}/{file.label}" if known else file.environment for file in files)
        self.require_counts(cells, *map(self._cells, [self.counts, *self.other_editions]))
        if not known and len(labels) != self.classes:
            raise InputError(f"it has {len(labels)} classes, not {self.classes}. Is one spelled in two ways?")
        return files

    def _environment(self, folder: str) -> str:
        spellings = {name: name for name in self.counts} | dict(self.other_names)
        return next((name for spelling, name in spellings.items() if _loose(spelling) == _loose(folder)), folder)

    def _cells(self, counts: Counts) -> dict[str, int]:
        cells = {}
        for environment, count in counts.items():
            if isinstance(count, int):
                cells[environment] = count
            elif not isinstance(self.classes, int):
                cells |= {f"{environment}/{label}": each for label, each in zip(self.classes, count, strict=True)}
        return cells


def _loose(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def from_parquet(classes: Sequence[str] | None = None) -> Callable[[Sequence[Path], Path], None]:
    """Unpacks the columns `image`, `domain` and `label`. By default the files name their own classes."""

    def unpack(parquets: Sequence[Path], root: Path) -> None:
        for parquet in parquets:
            names = classes or parquet_classes(parquet, "label")
            for number, row in enumerate(parquet_rows(parquet, ["image", "domain", "label"])):
                folder, name = f"{row['domain']}/{names[row['label']]}", Path(row["image"]["path"] or "").name
                if not name or (root / folder / name).exists():
                    name = f"{parquet.stem}-{number}.jpg"
                place_in(root, f"{folder}/{name}").write_bytes(row["image"]["bytes"])

    return unpack
