"""Labelled image files: their identity, and their decoding into the cache."""

import hashlib
import json
import os
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ..base import DataChanged
from ..core.errors import InputError, listing
from ..core.options import digest, file_digest
from ..loading.copies import fingerprint, write_copies
from ..storage.folders import Folders
from ..storage.index import inputs_writer, write_index
from ..storage.originals import Originals, write_checksums
from ..storage.streamed import ROWS_PER_TASK, THREADS, StreamedInputs
from .decoding import DecodedImage, Decoding, read_image, require_contrast, unreadable_because
from .own import IDENTITY_FILE

FILES_FILE = "files.json"
"""In a cache entry: each image's environment, label and SHA-256."""
FINGERPRINTS_FILE = "fingerprints.npy"
"""In a streamed entry: the hash of each image's pixels."""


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
