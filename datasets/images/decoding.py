"""Decoding one image file to 8-bit RGB. A file whose content that would lose is refused."""

import io
import re
import threading
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin, UnidentifiedImageError

from ..core.errors import InputError, listing

FULL_RANGE = (0.0, 65535.0)
MIN_CONTRAST = 4096
"""A sixteenth of FULL_RANGE, which leaves 16 of the 256 levels."""
SET_VALUE_RANGE = "Say which values are black and white in all of them, with `value_range: [LOW, HIGH]` in the dataset."
TRUNCATED_LOCK = threading.Lock()
EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow's own limit of 1 MB refuses images with a large colour profile or metadata.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY


class Decoding(NamedTuple):
    size: int
    value_range: tuple[float, float] | None = None
    first_page: bool = False
    as_benchmark: bool = False
    """Read as the benchmarks' own loaders do: with no EXIF rotation or transparency, and truncated files too."""
    centre: tuple[float, float] = (1, 1)
    """With `as_benchmark`: the share of the width and of the height that is kept."""
    crop: bool = False
    """Keep the proportions and cut out the middle, as CLIP's own preprocessing does."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, 3


class Levels(NamedTuple):
    """The spread of one image's values, before scaling."""

    minimum: float
    dark: float
    """The 2nd percentile."""
    bright: float
    """The 98th percentile."""
    maximum: float


class DecodedImage(NamedTuple):
    pixels: np.ndarray
    """uint8 of shape (size, size, 3)."""
    levels: Levels | None
    """Only for a file that is signed or has more than 8 bits."""


def read_image(content: bytes, decoding: Decoding) -> DecodedImage:
    """The image as a viewer shows it, resized to a square."""
    if decoding.as_benchmark:
        return DecodedImage(_read_as_benchmark(content, decoding), None)
    with Image.open(io.BytesIO(content)) as stored:
        if not decoding.first_page:
            _require_one_page(stored)
        _require_known_channels(stored)
        colour_16_bit = len(stored.getbands()) > 1 and any(
            re.search(";16[BLN]", str(tile.args)) for tile in stored.tile
        )
        signed_bytes = stored.mode == "L" and getattr(stored, "tag_v2", {}).get(ExifTags.Base.SampleFormat) == (2,)
        image = _upright(stored)
    levels = None
    if image.mode.startswith(("I", "F")) or signed_bytes:
        values = np.asarray(image).view(np.int8) if signed_bytes else np.asarray(image)
        levels, image = _levels(values), _in_8_bits(values, decoding.value_range)
    elif colour_16_bit:
        if decoding.value_range not in (None, FULL_RANGE):
            raise ValueError("of 16-bit colour only the top 8 bits can be read; save it with 8, on one scale for all")
        levels = Levels(*(257 * level for level in _levels(np.asarray(image.convert("RGB")))))
    if image.has_transparency_data:
        image = _over_white(image.convert("RGBA"))
    return DecodedImage(_square(image.convert("RGB"), decoding), levels)


def _square(image: Image.Image, decoding: Decoding, box: tuple[float, float, float, float] | None = None) -> np.ndarray:
    size = decoding.size
    if not decoding.crop:
        return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, box))
    image = image.crop(box)
    width, height = (size * side // min(image.size) for side in image.size)
    left, top = (round((side - size) / 2) for side in (width, height))
    resized = image.resize((width, height), Image.Resampling.BICUBIC)
    return np.asarray(resized.crop((left, top, left + size, top + size)))


def _read_as_benchmark(content: bytes, decoding: Decoding) -> np.ndarray:
    with suppress(OSError, SyntaxError):
        return _middle_resized(content, decoding)
    # Pillow has this switch only for the whole process, where it would let a user's damaged images pass too.
    with TRUNCATED_LOCK:
        before, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, True
        try:
            return _middle_resized(content, decoding)
        finally:
            ImageFile.LOAD_TRUNCATED_IMAGES = before


def _middle_resized(content: bytes, decoding: Decoding) -> np.ndarray:
    with Image.open(io.BytesIO(content)) as image:
        left, top = (length * (1 - kept) / 2 for length, kept in zip(image.size, decoding.centre, strict=True))
        box = (left, top, image.width - left, image.height - top)
        return _square(image.convert("RGB"), decoding, box)


def unreadable_because(error: Exception) -> str:
    return "not a format that Pillow knows" if isinstance(error, UnidentifiedImageError) else str(error)


def require_contrast(levels: dict[str, list[Levels]], cure: str = SET_VALUE_RANGE) -> None:
    """Refuse environments whose images are clipped or flattened when scaled from FULL_RANGE."""
    problems = []
    for environment, images in levels.items():
        minimum, dark, bright, maximum = np.transpose(images)
        if minimum.min() < FULL_RANGE[0] or maximum.max() > FULL_RANGE[1] or np.median(bright - dark) < MIN_CONTRAST:
            problems.append(
                f"{environment} has values from {minimum.min():g} to {maximum.max():g}, "
                f"most of them from {dark.min():g} to {bright.max():g}"
            )
    if problems:
        raise InputError(
            listing(
                "these images are signed or have more than 8 bits, and scaling 0 to 65535 would lose their contrast",
                problems,
            )
            + f"\n{cure}"
        )


def _require_one_page(image: Image.Image) -> None:
    # The further frames of these formats are previews, depth maps or the layers of the first.
    if image.format in ("MPO", "PSD") or (frames := getattr(image, "n_frames", 1)) == 1:
        return
    if image.format == "TIFF" and all(_is_preview(image, page) for page in range(1, frames)):
        return
    raise ValueError(
        f"it has {frames} pages or frames. Save each as an image, or up to three as the channels of one; "
        "to read only the first, set `first_page: true` in the dataset"
    )


def _is_preview(image: Image.Image, page: int) -> bool:
    width = image.width
    image.seek(page)
    smaller = image.width < width
    image.seek(0)
    return smaller


def _require_known_channels(image: Image.Image) -> None:
    channels = getattr(image, "tag_v2", {}).get(ExifTags.Base.SamplesPerPixel, 1)
    if channels > len(set(image.getbands()) - {"X"}):
        raise ValueError(f"it has {channels} channels, of which only grey or colour would be read; `use: Arrays`")


def _upright(image: Image.Image) -> Image.Image:
    """Apply the EXIF orientation. Pillow's exif_transpose rewrites other tags too, and fails on malformed ones."""
    image.load()
    with suppress(Exception):
        return image.transpose(EXIF_TRANSPOSES[image.getexif()[ExifTags.Base.Orientation]])
    return image.copy()


def _levels(values: np.ndarray) -> Levels:
    # A sample is enough for the percentiles. An odd stride avoids sampling the same columns in every row.
    sample = values.ravel()[:: values.size // 2**14 | 1]
    return Levels(*map(float, [values.min(), *np.percentile(sample, (2, 98)), values.max()]))


def _in_8_bits(values: np.ndarray, value_range: tuple[float, float] | None) -> Image.Image:
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError("some of its pixels are NaN or infinite")
    low, high = value_range or FULL_RANGE
    return Image.fromarray(
        np.round((values.astype(float).clip(low, high) - low) / ((high - low) / 255)).astype(np.uint8)
    )


def _over_white(image: Image.Image) -> Image.Image:
    shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if _is_blank(shown) and not _is_blank(image):
        raise ValueError("over white it is blank, so what it shows is white or transparent; give it a background")
    return shown


def _is_blank(image: Image.Image) -> bool:
    return image.getcolors(1) is not None
