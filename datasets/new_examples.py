"""From whatever a user passes to a trained model to its inputs, read as the run read its own."""

import io
import logging
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from PIL import ExifTags, Image

from .array_checks import shaped_inputs
from .base import Examples
from .core.errors import InputError, listing
from .images.decoding import DecodedImage, Decoding, read_image, require_contrast, unreadable_because
from .images.folder import files_beneath, image_suffixes
from .input_format import InputFormat, TextFormat
from .inputs import Images, Inputs, kind_of
from .npz import mapped_array, opened_npz
from .storage.streaming import StreamedInputs
from .tables.encoding import Encoding
from .tables.new_rows import read_table
from .text.new_texts import given_texts, names_a_file, texts_of_file, texts_of_frame

PathLike = str | os.PathLike[str]
Source: TypeAlias = PathLike | Image.Image | Sequence[PathLike] | Sequence[Image.Image] | np.ndarray | pd.DataFrame
ARRAY_SUFFIXES = (".npy", ".npz")
log = logging.getLogger("shiftsweep")


class Unlabelled(NamedTuple):
    """The examples of one folder, file or array."""

    ids: list[str] | list[int]
    inputs: Inputs

    @property
    def examples(self) -> Examples:
        rows = np.arange(len(self.inputs))
        return Examples(self.inputs, np.zeros_like(rows), rows)


@dataclass(frozen=True)
class Reader:
    form: InputFormat
    fitted: dict[str, Any] | None = None
    """What `Dataset.fit_preprocessing` learned."""
    array: str | None = None
    """The one to take from an npz file."""
    decimal: str | None = None
    """The mark in a CSV file, in place of the training file's."""
    encode: Callable[[Inputs], Inputs] = lambda inputs: inputs
    """The model's, which turns texts into tokens."""

    def read(self, source: Source) -> list[Unlabelled]:
        """One part for each folder, table and array. Single images that follow one another are one part."""
        if self.fitted and not self.form.table:
            raise InputError(
                "this run's dataset fitted a preprocessing of its own, which only its code can apply. In Python, "
                "apply `model.preprocessing` yourself, and pass the result as a tensor"
            )
        if self.form.text:
            return [part._replace(inputs=self.encode(part.inputs)) for part in _texts(source, self.form.text)]
        if isinstance(source, np.ndarray):
            return [_numbered(read_array(source, self.form))]
        if isinstance(source, pd.DataFrame):
            return [_numbered(self._table(source))]
        items: list[Any] = list(source) if isinstance(source, list | tuple | pd.Series) else [source]
        if items and all(isinstance(item, Image.Image) for item in items):
            return [_numbered(read_images(items, self.form))]
        if items and all(isinstance(item, str | os.PathLike) for item in items):
            return self._paths([Path(item).expanduser() for item in items])
        raise InputError("give one or more paths or Pillow images, a NumPy array or a DataFrame")

    def _paths(self, paths: list[Path]) -> list[Unlabelled]:
        if absent := [path for path in paths if not path.exists()]:
            raise InputError(f"{absent[0]} does not exist")
        parts = []
        for are_images, group in groupby(paths, self._is_one_image):
            if are_images:
                files = list(group)
                parts.append(Unlabelled(list(map(str, files)), read_images(files, self.form)))
            else:
                parts += [self._several_examples(path, is_alone=len(paths) == 1) for path in group]
        return parts

    def _is_one_image(self, path: Path) -> bool:
        return not (self.form.table or path.is_dir() or path.suffix.lower() in ARRAY_SUFFIXES)

    def _several_examples(self, path: Path, is_alone: bool) -> Unlabelled:
        """Alone, its ids are those that the dataset would give. Among other paths, they start with its own."""
        if path.is_dir():
            if self.form.table:
                raise InputError(f"{path} is a folder, but this run was trained on a table. Name the files")
            files = images_beneath(path)
            ids = [str(file.relative_to(path) if is_alone else file) for file in files]
            return Unlabelled(ids, read_images(files, self.form))
        if path.suffix.lower() in ARRAY_SUFFIXES:
            loaded = load_array(path, self.array, self.form.array)
            try:
                part = _numbered(read_array(loaded, self.form))
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
        else:
            part = _numbered(self._table(path))
        return part if is_alone else part._replace(ids=[f"{path}:{row}" for row in part.ids])

    def _table(self, table: Path | pd.DataFrame) -> Inputs:
        if not self.form.table:
            raise InputError("this run was not trained with `use: Table`, so it knows no columns. Give it an array")
        return read_table(table, self.form.table, Encoding.model_validate(self.fitted), self.decimal)


def _texts(source: Any, form: TextFormat) -> list[Unlabelled]:
    """In a list, a `str` is always a text, since a text may well look like a file's name."""
    if isinstance(source, pd.DataFrame):
        return [_numbered(texts_of_frame(source, form.columns))]
    if names_a_file(source):
        source = [Path(source)]
    items = list(source) if isinstance(source, list | tuple | pd.Series | np.ndarray) else [source]
    if not (items and all(isinstance(item, os.PathLike) for item in items)):
        return [_numbered(given_texts(items, form.columns))]
    parts = [_numbered(texts_of_file(Path(path).expanduser(), form.columns, form.header)) for path in items]
    if len(parts) == 1:
        return parts
    return [part._replace(ids=[f"{path}:{row}" for row in part.ids]) for path, part in zip(items, parts, strict=True)]


def _numbered(inputs: Inputs) -> Unlabelled:
    return Unlabelled(list(range(len(inputs))), inputs)


def load_array(path: Path, name: str | None, usual: str | None = None) -> np.ndarray:
    """From an npy or npz file. Without `name`, it takes the dataset's `usual` array, `inputs`, or the only one."""
    if path.suffix.lower() == ".npy":
        try:
            return np.lib.format.open_memmap(path, mode="r")
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read {path} as an npy file of numbers: {error}") from None
    with opened_npz(path) as arrays:
        wanted = [name] if name else [usual, "inputs", *(arrays if len(arrays) == 1 else ())]
        if not (found := next((each for each in wanted if each in arrays), None)):
            raise InputError(
                f"{path} has no array named {name or usual or 'inputs'!r}, only {', '.join(arrays)}. "
                "Name yours with --array, or in Python pass the array itself."
            )
        return mapped_array(arrays, found)


def read_array(inputs: np.ndarray, form: InputFormat) -> np.ndarray:
    """They must be what the dataset held. Pixels as floats, say, could be on any scale."""
    if form.table:
        raise InputError("this run was trained on a table. Give it a CSV, parquet or JSON lines file, or a DataFrame")
    kind = kind_of(shaped := shaped_inputs(inputs))
    if form.is_image is None:
        fits, wanted = math.prod(kind.shape) == form.shape[0], f"examples of {form.shape[0]} values each"
    else:
        fits = kind == form.kind
        sides = ", ".join(map(str, form.kind.stored_shape))
        wanted = f"{'uint8 images' if form.is_image else 'numbers other than uint8 images,'} of shape (n, {sides})"
    if not fits:
        raise InputError(f"this run takes {wanted}, but these are {inputs.dtype} of shape {inputs.shape}")
    if isinstance(kind, Images):
        return shaped
    with np.errstate(over="ignore"):
        numbers = np.asarray(shaped, kind.dtype)
    if len(bad := np.flatnonzero(~np.isfinite(numbers.reshape(len(numbers), -1)).all(axis=1))):
        raise InputError(f"{len(bad)} rows of inputs hold NaN or infinity, the first at row {bad[0]}")
    return numbers


def images_beneath(folder: Path) -> list[Path]:
    files, suffixes = list(files_beneath(folder)), image_suffixes()
    if not (images := [file for file in files if file.suffix.lower() in suffixes]):
        raise InputError(f"{folder} holds no images")
    if skipped := [str(file) for file in files if file.suffix.lower() not in suffixes]:
        log.warning(listing("Skipped, because their names are not those of images", skipped, 5))
    return images


def read_images(images: Sequence[Path | Image.Image], form: InputFormat) -> StreamedInputs:
    """They are decoded as they are taken, so that their number does not matter."""
    decoding = _decoding(form)

    def decode(row: int) -> DecodedImage:
        image = images[row]
        try:
            return read_image(image.read_bytes() if isinstance(image, Path) else _as_file(image, decoding), decoding)
        except Exception as error:
            name = image if isinstance(image, Path) else f"image {row}"
            raise InputError(f"cannot read {name}: {unreadable_because(error)}") from None

    def pixels(row: int) -> np.ndarray:
        colour = decode(row).pixels
        return colour if form.shape[0] == 3 else np.asarray(Image.fromarray(colour).convert("L"))[..., None]

    if decoding.value_range is None:
        sample = np.unique(np.linspace(0, len(images) - 1, 16).astype(int)).tolist()
        if levels := [found for row in sample if (found := decode(row).levels)]:
            require_contrast({"the input": levels}, "The run had no `value_range`, so save them with 8 bits.")
    return StreamedInputs((len(images), decoding.size, decoding.size, form.shape[0]), pixels)


def _decoding(form: InputFormat) -> Decoding:
    if form.decoding:
        return form.decoding
    if not (form.kind.can_augment and form.shape[1] == form.shape[2]):
        raise InputError(
            "this run was not trained on image files, nor on square grey or RGB images. "
            "Give it arrays like those of its dataset, in an npy or npz file"
        )
    log.warning(
        "This run does not know how its dataset's pixels were made, so these images are only turned upright and "
        "resized to %d pixels a side%s. Do anything else that its images went through, such as a crop, yourself.",
        form.shape[1],
        ", in grey" if form.shape[0] == 1 else "",
    )
    return Decoding(form.shape[1])


def _as_file(image: Image.Image, decoding: Decoding) -> bytes:
    """TIFF holds each of Pillow's usual modes without loss, but not a palette's transparency."""
    exif = image.getexif()
    if image.mode in ("1", "L", "P", "RGB") and image.has_transparency_data:
        image = image.convert("RGBA")
    # Pillow turns a TIFF as it reads it, also where the dataset leaves its files unturned.
    tags = [] if decoding.as_benchmark else [ExifTags.Base.Orientation]
    orientation = {tag: exif[tag] for tag in tags if tag in exif}
    image.copy().save(file := io.BytesIO(), "TIFF", compression="raw", tiffinfo=orientation)
    return file.getvalue()
