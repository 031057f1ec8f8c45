"""Labelled image files: their identity, and their decoding into the cache."""

import json
import os
import tempfile
from abc import abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from PIL import Image, ImageOps
from pydantic import Field
from tqdm import tqdm

from .base import Dataset, Origin, write_index
from .errors import InputError, listing
from .folders import Folders
from .options import digest, file_digest


class ImageFile(NamedTuple):
    environment: str
    label: str
    path: Path


def read_image(path: Path, size: int) -> np.ndarray:
    """The picture as a viewer shows it, as uint8 RGB of shape (size, size, 3)."""
    with Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values at 255, which leaves a white square.
        image = Image.fromarray(np.round(np.asarray(image).clip(0, 65535) / 257).astype(np.uint8))
    elif image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range; save it with 8 or 16 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR))


def content_digests(files: list[ImageFile], folders: Folders) -> list[str]:
    """Each file's SHA-256, read again only when some file's size or change time differs."""
    try:
        stats = [(str(file.path), (s := file.path.stat()).st_size, s.st_mtime_ns, s.st_ctime_ns) for file in files]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    memo = folders.cache / "digests" / f"{digest(stats)}.json"
    if memo.exists():
        return json.loads(memo.read_bytes())
    digests = [file_digest(file.path) for file in tqdm(files, "Reading images", disable=None, leave=False)]
    memo.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=memo.parent, delete=False) as partial:
        json.dump(digests, partial)
        partial.flush()
        os.fsync(partial)
    os.replace(partial.name, memo)
    return digests


def in_content_order(files: list[ImageFile], folders: Folders) -> list[tuple[ImageFile, str]]:
    """Files with their digests, in an order that renaming files or changing systems cannot alter."""
    pairs = zip(files, content_digests(files, folders), strict=True)
    return sorted(pairs, key=lambda pair: (pair[0].environment, pair[0].label, pair[1]))


def images_identity(files: list[ImageFile], folders: Folders) -> str:
    return digest([(file.environment, file.label, sha) for file, sha in in_content_order(files, folders)])


def write_images(files: list[ImageFile], size: int, folders: Folders, entry: Path) -> None:
    files = [file for file, _ in in_content_order(files, folders)]
    unreadable, origins = [], []
    with (entry / "inputs.npy").open("wb") as out:
        header = {"descr": "|u1", "fortran_order": False, "shape": (len(files), size, size, 3)}
        np.lib.format.write_array_header_1_0(out, header)
        decoded = zip(files, _decode_ahead(files, size), strict=True)
        for file, image in tqdm(decoded, "Decoding images", len(files), disable=None, leave=False):
            if error := image.exception():
                unreadable.append(f"{file.path}: {error}")
            else:
                out.write(image.result().tobytes())
                origins.append(Origin.of(str(file.path), image.result()))
    if unreadable:
        raise InputError(listing("these images cannot be read; repair or remove them", unreadable))
    labels = [file.label for file in files]
    write_index(entry, sorted(set(labels)), labels, [file.environment for file in files], origins)


def _decode_ahead(files: Iterable[ImageFile], size: int) -> Iterator[Future[np.ndarray]]:
    """Decode on every core, but only a little ahead of the writer, so that memory stays flat."""
    with ThreadPoolExecutor() as pool:
        waiting: deque[Future[np.ndarray]] = deque()
        for file in files:
            waiting.append(pool.submit(read_image, file.path, size))
            if len(waiting) > 64:
                yield waiting.popleft()
        yield from waiting


class OwnImages(Dataset):
    """A user's image files, however they are listed."""

    image_size: int = Field(224, ge=8, le=1024)

    inspected: ClassVar[bool] = True
    defaults: ClassVar[dict[str, Any]] = {
        "model": "resnet18",
        "lr": 5e-5,
        "batch_size": 32,
        "eval_every": 50,
        "eval_sample": 256,
    }

    @abstractmethod
    def files(self) -> list[ImageFile]: ...

    def identity(self, folders: Folders) -> str:
        return images_identity(self.files(), folders)

    def training_identity(self, folders: Folders, train_envs: list[str]) -> str:
        ordered = in_content_order(self.files(), folders)
        seen = [(file.environment, file.label, sha) for file, sha in ordered if file.environment in train_envs]
        return digest([sorted({file.label for file, _ in ordered}), seen])

    def write(self, folders: Folders, entry: Path) -> None:
        write_images(self.files(), self.image_size, folders, entry)
