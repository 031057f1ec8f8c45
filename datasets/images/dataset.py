"""The base of every dataset of image files, published or a user's own: its identity, and its cache entry."""

import hashlib
import json
import math
import os
import tempfile
from abc import abstractmethod
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from itertools import starmap
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import PIL
from pydantic import Field, field_validator
from tqdm import tqdm

from ..base import Data, DataChanged, Dataset
from ..core.errors import InputError, listing
from ..core.options import digest, file_digest
from ..loading.copies import CONTENTS_FILE, fingerprint, write_contents, write_copies
from ..own import IDENTITY_FILE, OwnData
from ..storage.folders import DiskNeeds, Folders, free_bytes, link_files
from ..storage.index import IDS_FILE, inputs_writer, read_index, write_ids, write_index
from ..storage.streaming import (
    ROOT_FILE,
    ROWS_PER_TASK,
    THREADS,
    Originals,
    StreamedInputs,
    is_streamed,
    write_checksums,
)
from .decoding import FULL_RANGE, DecodedImage, Decoding, read_image, require_contrast, unreadable_because

FILES_FILE = "files.json"
"""In a cache entry: each image's environment, label and SHA-256."""
FINGERPRINTS_FILE = "fingerprints.npy"
"""In a streamed entry: the hash of each image's pixels."""
MAX_DECODED_BYTES = 8 * 10**9
INDEX_BYTES = 400
"""About what the cache holds for each image besides its pixels."""
DECODING_FILE = "decoding.txt"
"""In a cache entry. The data's identity is that of its files, however they were decoded."""


class ImageFile(NamedTuple):
    environment: str
    label: str
    path: Path
    attribute: str | None = None
    """This, the unit and the split are given for all files or for none."""
    unit: str | None = None
    split: str | None = None
    """One of OFFICIAL_SPLITS."""

    @property
    def annotations(self) -> tuple[str, ...]:
        values = (self.attribute, self.unit, self.split)
        return tuple(value or "" for value in values) if any(values) else ()


HashedFiles = list[tuple[ImageFile, str]]
"""Files with their SHA-256."""


def _content_digests(files: list[ImageFile], folders: Folders) -> list[str]:
    """Each file's SHA-256. The list is cached until some file's size or timestamps change."""
    try:
        stats = [(str(file.path), (s := file.path.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for file in files]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    cached = folders.digests_folder / f"{digest(stats)}.json"
    with suppress(FileNotFoundError, ValueError):
        return json.loads(cached.read_bytes())
    digests = [file_digest(file.path) for file in tqdm(files, "Reading images", disable=None, leave=False)]
    cached.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=cached.parent, delete=False) as partial:
        json.dump(digests, partial)
        partial.flush()
        os.fsync(partial)
    os.replace(partial.name, cached)
    return digests


def in_content_order(files: list[ImageFile], folders: Folders) -> HashedFiles:
    """Sorted by content, so that file names and listing order do not matter."""
    pairs = zip(files, _content_digests(files, folders), strict=True)
    return sorted(pairs, key=lambda pair: (pair[0].environment, pair[0].label, pair[1], pair[0].annotations))


def identity_of(ordered: HashedFiles) -> str:
    return digest([(file.environment, file.label, sha, *file.annotations) for file, sha in ordered])


def training_images_identity(entry: Path, train_envs: list[str]) -> str:
    """Covers these environments' images, and all class names, since those set the network's outputs."""
    listed, wanted = json.loads((entry / FILES_FILE).read_bytes()), set(train_envs)
    training = [(environment, label, sha) for environment, label, sha in listed if environment in wanted]
    return digest([sorted({label for _, label, _ in listed}), training])


def write_images(ordered: HashedFiles, decoding: Decoding, entry: Path, keep_pixels: bool) -> None:
    """Every image is decoded even if its pixels are not kept, to find those that are unreadable or copies."""
    unreadable, fingerprints, levels = [], [], defaultdict(list)
    with inputs_writer(entry, np.uint8, (len(ordered), *decoding.shape)) if keep_pixels else nullcontext() as out:
        decoded = zip(ordered, _decode_ahead(ordered, decoding), strict=True)
        for (file, _), image in tqdm(decoded, "Decoding images", len(ordered), disable=None, leave=False):
            if isinstance(image, str):
                unreadable.append(f"{file.path}: {image}")
                continue
            if out:
                out.write(image.pixels.tobytes())
            fingerprints.append(fingerprint(image.pixels))
            if image.levels is not None:
                levels[file.environment].append(image.levels)
    if unreadable:
        raise InputError(listing("these images cannot be read; repair or remove them", unreadable))
    if decoding.value_range is None:
        require_contrast(levels)
    write_image_index(ordered, entry)
    write_copies(entry, fingerprints)
    listed = [(file.environment, file.label, sha) for file, sha in ordered]
    (entry / FILES_FILE).write_text(json.dumps(listed))
    (entry / IDENTITY_FILE).write_text(digest(listed))
    if not keep_pixels:
        write_checksums(entry, [sha for _, sha in ordered], [file.path.stat().st_size for file, _ in ordered])
        np.save(entry / FINGERPRINTS_FILE, np.array(fingerprints))


def write_image_index(ordered: HashedFiles, entry: Path) -> None:
    labels = [file.label for file, _ in ordered]

    def column(name: str) -> list[str] | None:
        return [getattr(file, name) for file, _ in ordered] if getattr(ordered[0][0], name) is not None else None

    environments = [file.environment for file, _ in ordered]
    write_index(
        entry,
        sorted(set(labels)),
        labels,
        environments,
        attributes=column("attribute"),
        units=column("unit"),
        official=column("split"),
    )


def streamed_images(entry: Path, decoding: Decoding) -> StreamedInputs:
    """The pixels that `write_images` did not keep."""
    originals, fingerprints = Originals(entry), np.asarray(np.load(entry / FINGERPRINTS_FILE, mmap_mode="r"))

    def read(row: int) -> np.ndarray:
        pixels = read_image(originals.read(row), decoding).pixels
        if fingerprint(pixels) != fingerprints[row]:
            raise InputError(
                f"{originals.path(row)} decodes to other pixels here than where the sweep was launched. "
                "Install the same build of Pillow on every node, or set `keep_decoded: true` in the dataset."
            )
        return pixels

    return StreamedInputs((len(originals), *decoding.shape), read)


def _decode_ahead(files: HashedFiles, decoding: Decoding) -> Iterator[DecodedImage | str]:
    """Each image, or why it cannot be read. It decodes only a little ahead of the caller, so memory stays flat."""

    def decode(file: ImageFile, sha: str) -> DecodedImage | str:
        try:
            if hashlib.sha256(content := file.path.read_bytes()).hexdigest() == sha:
                return read_image(content, decoding)
        except Exception as error:
            return unreadable_because(error)
        raise DataChanged

    with ThreadPoolExecutor(THREADS) as pool:
        waiting: deque[Future[list[DecodedImage | str]]] = deque()
        for first in range(0, len(files), ROWS_PER_TASK):
            waiting.append(pool.submit(list, starmap(decode, files[first : first + ROWS_PER_TASK])))
            if len(waiting) > 2 * THREADS:
                yield from waiting.popleft().result()
        for task in waiting:
            yield from task.result()


class ImageDataset(Dataset):
    """A subclass lists its files in `image_files`. It may override `identity` only for data that is not there yet.

    Its cache entry has two layers. The first depends only on the images' content, and is slow to write. The second
    links to its files and adds the ids, so that renaming an image decodes nothing again.
    """

    image_size: int = Field(224, ge=8, le=1024)
    """Images are resized to a square of this many pixels a side."""
    resize: Literal["squeeze", "crop"] = "squeeze"
    """`crop` keeps an image's proportions and cuts out its middle, as CLIP does. A CLIP model makes it the default."""
    keep_decoded: bool | None = None
    """Cache the decoded images, or else stream them. Unset, they are cached up to 8 GB and half the free space."""

    @abstractmethod
    def image_files(self, folders: Folders) -> list[ImageFile]:
        """In any order. The files must stay in place while runs train."""

    @abstractmethod
    def image_root(self, folders: Folders) -> Path:
        """An image's id is its path under this folder, which is absolute."""

    def decoding(self) -> Decoding:
        return Decoding(self.image_size, crop=self.resize == "crop")

    def options(self) -> dict[str, Any]:
        unkeyed = {"keep_decoded"} | ({"resize"} if self.resize == "squeeze" else set())
        return {name: value for name, value in super().options().items() if name not in unkeyed}

    def identity(self, folders: Folders) -> str:
        return identity_of(in_content_order(self.image_files(folders), folders))

    def disk_needs(self, folders: Folders) -> DiskNeeds:
        if not (outline := self.outline()):
            return DiskNeeds()
        chosen = self._with_storage_chosen(folders, identity := self._cache_identity(folders), count := outline.count)
        if folders.entry_path(chosen._entry_name(identity)).is_dir():
            return DiskNeeds()
        return DiskNeeds(cache=count * INDEX_BYTES + (self._decoded_bytes(count) if chosen.keep_decoded else 0))

    def write(self, folders: Folders, entry: Path) -> None:
        ordered = in_content_order(self.image_files(folders), folders)
        write_images(ordered, self.decoding(), entry, keep_pixels=self.keep_decoded is not False)

    def load(self, entry: Path, seed: int) -> Data:
        if not is_streamed(entry):
            return super().load(entry, seed)
        return Data.of(read_index(entry), streamed_images(entry, self.decoding()))

    def decoded_entries(self, folders: Folders, identity: str) -> list[Path]:
        """Those that hold the pixels and the ids of the images with this identity."""
        return [entry for entry in folders.entries(f"{self._entry_name(identity)}-") if (entry / IDS_FILE).exists()]

    def decodes_like(self, entry: Path) -> bool:
        """Whether that entry's images are known to have this size and this range of values."""
        return (path := entry / DECODING_FILE).exists() and path.read_text() == self._decoding_digest()

    def undecoded(self, folders: Folders) -> Data:
        """As `load` gives it, but without copies. Only the images that are asked for get decoded."""
        ordered, decoding = in_content_order(self.image_files(folders), folders), self.decoding()
        name = f"{type(self).__name__}-index-{identity_of(ordered)}"
        index = read_index(folders.entry(name, lambda entry: write_image_index(ordered, entry)))
        ids = np.array(_ids(ordered, self.image_root(folders)))

        def read(row: int) -> np.ndarray:
            return read_image(ordered[row][0].path.read_bytes(), decoding).pixels

        return Data.of(index._replace(ids=ids), StreamedInputs((len(ordered), *decoding.shape), read))

    def _decode(self, folders: Folders) -> Path:
        ordered, root = in_content_order(self.image_files(folders), folders), self.image_root(folders)
        chosen = self._with_storage_chosen(folders, identity := identity_of(ordered), len(ordered))
        decoded = chosen._entry(folders, identity)
        ids = _ids(ordered, root)

        def add_ids(entry: Path) -> None:
            link_files([decoded], entry)
            write_ids(entry, ids)
            write_contents(entry, (sha for _, sha in ordered))
            (entry / DECODING_FILE).write_text(self._decoding_digest())
            if is_streamed(entry):
                (entry / ROOT_FILE).write_bytes(os.fsencode(root))

        names = digest([ids, CONTENTS_FILE, str(root) if is_streamed(decoded) else None])
        return folders.entry(f"{chosen._entry_name(identity)}-{names}", add_ids)

    def _decoding_digest(self) -> str:
        decoding = self.decoding()
        return digest([decoding.size, decoding.value_range or FULL_RANGE, *["crop"] * decoding.crop])

    def _entry_name(self, identity: str) -> str:
        # Streamed images must decode as they did when they were searched for copies.
        return super()._entry_name(f"{identity} Pillow {PIL.__version__}" if self.keep_decoded is False else identity)

    def _with_storage_chosen(self, folders: Folders, identity: str, count: int) -> "ImageDataset":
        if self.keep_decoded is not None:
            return self
        is_kept = folders.entry_path(self._entry_name(identity)).is_dir()
        fits = self._decoded_bytes(count) <= min(MAX_DECODED_BYTES, free_bytes(folders.cache) // 2)
        return self.model_copy(update={"keep_decoded": is_kept or fits})

    def _decoded_bytes(self, count: int) -> int:
        return count * math.prod(self.decoding().shape)


def _ids(ordered: HashedFiles, root: Path) -> list[str]:
    """A file outside the root keeps its whole path."""
    prefix = os.path.join(root, "")
    return [str(file.path).removeprefix(prefix) for file, _ in ordered]


class OwnImages(OwnData, ImageDataset):
    """A user's image files. A subclass lists them in `files`."""

    value_range: tuple[float, float] | None = None
    """[LOW, HIGH]: the values that become black and white in files of more than 8 bits. By default 0 to 65535."""
    first_page: bool = False
    """Accept files of several pages or frames, and read only the first."""

    not_in_key: ClassVar[tuple[str, ...]] = (*OwnData.not_in_key, "first_page")
    has_row_order: ClassVar[bool] = False
    defaults: ClassVar[dict[str, Any]] = {
        "model": "resnet18",
        "lr": 5e-5,
        "batch_size": 32,
        "eval_every": 50,
        "eval_sample": 256,
    }

    @field_validator("value_range")
    @classmethod
    def _low_before_high(cls, bounds: tuple[float, float] | None) -> tuple[float, float] | None:
        if bounds and bounds[0] >= bounds[1]:
            raise ValueError("write [LOW, HIGH], with the lower value first")
        return bounds

    @abstractmethod
    def files(self) -> list[ImageFile]: ...

    def options(self) -> dict[str, Any]:
        options = super().options()
        if self.value_range == FULL_RANGE:
            # It is the default scale, so stating it must not change the key.
            del options["value_range"]
        return options

    def image_files(self, folders: Folders) -> list[ImageFile]:
        return self.files()

    def decoding(self) -> Decoding:
        return super().decoding()._replace(value_range=self.value_range, first_page=self.first_page)

    def decoded_training_identity(self, entry: Path, train_envs: list[str]) -> str:
        return training_images_identity(entry, train_envs)
