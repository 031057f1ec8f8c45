"""Checking a user's arrays, and converting them to what the cache stores."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from .base import NO_REGRESSION
from .core.errors import InputError, listing
from .core.names import MISSING_LABELS, ambiguous_names, missing_values, plain_name
from .inputs import Images, kind_of
from .own import ONLY_ENVIRONMENT, stand_in_rows
from .split_names import LEAVE_OUT, SplitValues
from .storage.index import row_blocks
from .tables.number_text import is_quantity, regression_refusal
from .tables.sheet import Coded


class ExampleArrays(NamedTuple):
    """What `ArrayDataset.read` returns. Each has one row for every example."""

    inputs: np.ndarray
    labels: np.ndarray
    environments: np.ndarray | None = None
    """Data with `splits` needs none."""
    groups: np.ndarray | None = None
    """What divides each class into groups, such as a picture's background."""
    units: np.ndarray | None = None
    """Such as each example's patient. A unit never straddles a split."""
    splits: np.ndarray | None = None
    """The official splits, with names such as `train`, `val` and `test`."""


class CheckedArrays(NamedTuple):
    inputs: np.ndarray
    """In their final shape, but not yet copied or converted."""
    labels: list[str]
    environments: list[str]
    attributes: list[str] | None
    units: list[str] | None
    official: list[str] | None
    rows: list[int] | None
    """Their numbers in the user's arrays, if any are left out."""


def check_arrays(
    arrays: ExampleArrays,
    unlabelled_envs: Collection[str],
    splits: SplitValues | None = None,
    skip_unlabelled: bool = False,
) -> CheckedArrays:
    inputs, rows = np.asarray(arrays.inputs), None
    given = {name[:-1]: each for name, each in arrays._asdict().items() if name != "inputs" and each is not None}
    if not given.keys() & {"environment", "split"}:
        raise InputError("the data has neither `environments` nor `splits`, so nothing could be held out")
    if inputs.ndim == 0 or not len(inputs) or any(np.shape(each)[:1] != inputs.shape[:1] for each in given.values()):
        shapes = ", ".join(f"{what}s of shape {np.shape(each)}" for what, each in given.items())
        raise InputError(f"inputs of shape {inputs.shape}, {shapes}: each needs one row for every example")
    is_unlabelled = np.zeros(len(inputs), bool)
    if unlabelled_envs and "environment" in given:
        is_unlabelled = np.isin(names_of(given["environment"], "environment"), list(unlabelled_envs))
    if skip_unlabelled and (gaps := is_missing(np.asarray(arrays.labels).reshape(len(inputs), -1)[:, 0])).any():
        if gaps.all():
            raise InputError("no example has a label")
        rows = np.flatnonzero(~gaps | is_unlabelled).tolist()
        inputs, given = inputs[rows], {what: np.asarray(each)[rows] for what, each in given.items()}
        is_unlabelled = is_unlabelled[rows]
    if is_unlabelled.any():
        source = stand_in_rows(is_unlabelled)
        given |= {what: np.asarray(given[what])[source] for what in given.keys() & {"label", "group", "split"}}
    names = {what: names_of(each, what) for what, each in given.items()}
    if np.asarray(arrays.labels).dtype.kind in "iuf" and is_quantity(labels := Coded.of_texts(names["label"])):
        problem = regression_refusal("the array of labels", labels)
        raise InputError(f"{problem} If each value is a class, give them as text, with .astype(int).astype(str).")
    names.setdefault("environment", [ONLY_ENVIRONMENT] * len(inputs))
    if "split" in names:
        meanings = (splits or SplitValues()).meanings(set(zip(names["environment"], names["split"], strict=True)))
        names["split"] = [meanings[value] for value in names["split"]]
        if LEAVE_OUT in meanings.values():
            names["split"] = np.where(is_unlabelled, "train", names["split"]).tolist()
            kept = [row for row, split in enumerate(names["split"]) if split != LEAVE_OUT]
            inputs, names = inputs[kept], {what: [each[row] for row in kept] for what, each in names.items()}
            rows = [rows[row] for row in kept] if rows else kept
            # The row that they borrowed from may be gone.
            source = stand_in_rows(is_unlabelled[kept]).tolist()
            names |= {what: [names[what][row] for row in source] for what in names.keys() & {"label", "group"}}
    elif splits:
        raise InputError("`splits` is given, but the data has no array `splits`. Name it in `columns`.")
    attributes, units, official = map(names.get, ("group", "unit", "split"))
    return CheckedArrays(shaped_inputs(inputs), names["label"], names["environment"], attributes, units, official, rows)


def shaped_inputs(inputs: np.ndarray) -> np.ndarray:
    """With an axis for a grey image's one channel, or for an example's one number."""
    if inputs.dtype.kind not in "biuf" or inputs.size == 0:
        raise InputError(f"inputs must be numbers, not {inputs.dtype} of shape {inputs.shape}")
    if inputs.dtype == Images.dtype and inputs.ndim in (3, 4):
        inputs = inputs[..., None] if inputs.ndim == 3 else inputs
        if inputs.shape[3] > 4 >= inputs.shape[1]:
            raise InputError(f"uint8 images of shape {inputs.shape} look channels-first; save .transpose(0, 2, 3, 1)")
    return inputs[:, None] if inputs.ndim == 1 else inputs


def converted_blocks(inputs: np.ndarray) -> Iterator[np.ndarray]:
    for block in row_blocks(len(inputs), inputs[0].size):
        with np.errstate(over="ignore"):
            converted = np.ascontiguousarray(inputs[block], kind_of(inputs).dtype)
        yield converted


def check_float32(inputs: np.ndarray, written: np.ndarray) -> None:
    """Refuse NaN, infinity, and columns that lose their spread in `written`, the float32 copy of `inputs`."""
    bad: list[int] = []
    low, high = np.full(inputs.shape[1:], np.inf), np.full(inputs.shape[1:], -np.inf)
    for block in row_blocks(len(inputs), inputs[0].size):
        values = written[block]
        bad += (block.start + np.flatnonzero(~np.isfinite(values.reshape(len(values), -1)).all(axis=1))).tolist()
        low, high = np.minimum(low, inputs[block].min(axis=0)), np.maximum(high, inputs[block].max(axis=0))
    if bad:
        raise InputError(
            f"{len(bad)} rows of inputs hold NaN or infinity, the first at row {bad[0]}. Fill or remove them"
        )
    # The range spans under 16 float32 values, yet is too wide to be float64 rounding in a constant column.
    lost = (high - low < np.abs(high) * 2**-20) & (high - low > np.abs(high) * 2**-45)
    if inputs.dtype != np.float32 and lost.any():
        column = int(np.flatnonzero(lost)[0])
        raise InputError(
            f"column {column} of inputs runs from {float(low.flat[column])!r} to {float(high.flat[column])!r}, "
            "which float32 can hardly tell apart. Subtract its mean."
        )


def names_of(values: np.ndarray, what: str) -> list[str]:
    """One name for each example. `what` is such as "label" or "environment"."""
    values = np.asarray(values)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1:
        raise InputError(
            f"{what}s must hold one name or number for each example, not shape {values.shape}. "
            "If they are one-hot, take .argmax(axis=1)"
        )
    if values.dtype.kind == "f":
        if not np.isfinite(values).all():
            raise InputError(f"{what}s hold NaN or infinity. {_gap_cure(what)}")
        if what == "label" and (values % 1).any():
            raise InputError(f"labels hold fractions, such as {values[values % 1 != 0][0]:g}. {NO_REGRESSION}")
        return [str(int(value)) if value % 1 == 0 else str(value) for value in values]
    names = [plain_name(value.decode() if isinstance(value, bytes) else str(value)) for value in values.tolist()]
    if problems := missing_values(what, names, also=["None"]) + ambiguous_names(what, names):
        cure = f"\n{_gap_cure(what)}" * bool(is_missing(values).any())
        raise InputError(listing(f"the {what}s are not clear", problems) + cure)
    return names


def is_missing(values: np.ndarray) -> np.ndarray:
    return np.isin(np.char.strip(values.astype(str)), [*MISSING_LABELS, "None"])


def _gap_cure(what: str) -> str:
    options = ", which `Arrays` does with `skip_unlabelled: true`, or name their environment in `unlabelled_envs`"
    return f"Leave out the examples that have no {what}{options * (what == 'label')}."
