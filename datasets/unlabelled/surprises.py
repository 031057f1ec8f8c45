"""Naming the columns of new rows that look quite different from the training rows.

They are still predicted, since under a shift the run's own test rows may look so too.
"""

import logging

import numpy as np

from ..custom.encoding import Encoding, Scaling
from ..custom.features import Feature
from ..custom.sheet import Sheet
from .cells import FRAME

log = logging.getLogger("shiftsweep")
OTHER_SCALE = 20
"""Values this many times smaller than the training rows' median are probably in another unit."""


def warn_of_surprises(sheet: Sheet, features: list[Feature], values: np.ndarray, encoding: Encoding) -> None:
    is_empty = np.ones(len(sheet), bool)
    for (name, categories), column in zip(features, values.T, strict=True):
        is_gap = np.isnan(column) if categories is None else (np.array(categories) == "")[column.astype(np.intp)]
        is_empty &= is_gap
        if is_gap.all() and name not in encoding.gaps and "" not in encoding.categories.get(name, []):
            surprise: str | None = f"the column {name!r} is empty, as it was in no training row"
        elif categories is not None:
            surprise = _among_categories(sheet, name, categories, encoding.categories[name])
        else:
            surprise = _among_numbers(sheet, name, column, encoding.numbers[name]) if name in encoding.numbers else None
        if surprise:
            log.warning("%s: %s.", sheet.path, surprise)
    if is_empty.any():
        log.warning(
            "%s: %s has no value, and is predicted all the same.", sheet.path, sheet.place(int(is_empty.argmax()))
        )


def _among_categories(sheet: Sheet, name: str, found: list[str], seen: list[str]) -> str | None:
    if new := sorted(set(found) - {*seen, ""}):
        shown = ", ".join(map(repr, new[:5])) + ", ..." * (len(new) > 5)
        return f"no training row has {shown} in the column {name!r}, so it counts as no category"
    if sheet.path == FRAME and "" in found and "None" in seen and "None" not in found:
        return (
            f"the column {name!r} has gaps, and never its category 'None'. pandas.read_csv turns that into a gap, "
            "unless it is given keep_default_na=False"
        )
    return None


def _among_numbers(sheet: Sheet, name: str, values: np.ndarray, scaling: Scaling) -> str | None:
    low, high, spread = scaling.low, scaling.high, 3 * scaling.deviation
    present = values[np.abs(values) > 0]
    is_small = np.abs(present).max(initial=0) * OTHER_SCALE < abs(scaling.median)
    if low is None or high is None:
        low, high, usual = scaling.mean - spread, scaling.mean + spread, f"were around {scaling.median:g}"
    else:
        is_small &= len(np.unique(present)) > 2 or bool((present < low).all())
        usual = f"ran from {low:g} to {high:g}"
    is_odd = (values < 2 * low - high) | (values > 2 * high - low) | ((values < 0) & (low >= 0))
    if not (is_odd := is_odd | (is_small & (np.abs(values) > 0))).any():
        return None
    row = int(is_odd.argmax())
    return (
        f"the column {name!r} has {values[row]:g} on {sheet.place(row)}, while the training rows {usual}. It is taken "
        "as that number, so convert it if it is in another unit, and empty the cell if it marks a missing value"
    )
