"""The base of every dataset of image files, published or a user's own."""

import math
import os
from abc import abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from pydantic import Field

from ..base import Data, Dataset
from ..core.options import digest
from ..loading.contents import CONTENTS_FILE, write_contents
from ..storage.disk import DiskNeeds, free_bytes
from ..storage.folders import Folders, link_files
from ..storage.index import IDS_FILE, read_index, write_ids
from ..storage.originals import ROOT_FILE, is_streamed
from ..storage.streamed import StreamedInputs
from .decoding import FULL_RANGE, Decoding, read_image
from .image_files import (
    HashedFiles,
    ImageFile,
    identity_of,
    in_content_order,
    streamed_images,
    write_image_index,
    write_images,
)

MAX_DECODED_BYTES = 8 * 10**9
INDEX_BYTES = 400
"""About what the cache holds for each image besides its pixels."""
DECODING_FILE = "decoding.txt"
"""In a cache entry. The data's identity is that of its files, however they were decoded."""


class ImageDataset(Dataset):
    """A subclass lists its files in `image_files`. It may override `identity` only for data that is not there yet.

    Its cache entry has two layers. The first depends only on the images' content, and is slow to write. The second
    links to its files and adds the ids, so that renaming an image decodes nothing again.
    """

    image_size: int = Field(224, ge=8, le=1024)
    """Images are resized to a square of this many pixels a side."""
    keep_decoded: bool | None = None
    """Cache the decoded images, or else stream them. Unset, they are cached up to 8 GB and half the free space."""

    @abstractmethod
    def image_files(self, folders: Folders) -> list[ImageFile]:
        """In any order. The files must stay in place while runs train."""

    @abstractmethod
    def image_root(self, folders: Folders) -> Path:
        """An image's id is its path under this folder, which is absolute."""

    def decoding(self) -> Decoding:
        return Decoding(self.image_size)

    def options(self) -> dict[str, Any]:
        return {name: value for name, value in super().options().items() if name != "keep_decoded"}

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
        return digest([decoding.size, decoding.value_range or FULL_RANGE])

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
