"""New examples that are already arrays."""

import math
from pathlib import Path

import numpy as np

from ..core.errors import InputError
from ..custom.array_input import shaped_inputs
from ..custom.npz import mapped_array, opened_npz
from ..inputs import Images, kind_of
from .formats import InputFormat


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
        raise InputError("this run was trained on a table. Give it a CSV or parquet file, or a DataFrame")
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
