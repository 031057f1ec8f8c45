"""New images, from files or from Pillow."""

import io
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from ..core.errors import InputError, listing
from ..custom.decoding import DecodedImage, Decoding, read_image, require_contrast, unreadable_because
from ..custom.image_folder import files_beneath, image_suffixes
from ..storage.streamed import StreamedInputs
from .formats import InputFormat

log = logging.getLogger("shiftsweep")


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
