"""The summary of a user's data that a launch logs: class counts, missing classes and copies."""

import logging

import numpy as np

from ..base import Data
from ..core.errors import InputError, listing
from ..storage.index import OFFICIAL_SPLITS
from .own import Decoded

log = logging.getLogger("shiftsweep")
MAX_CLASSES_SHOWN = 100
MAX_ENVIRONMENTS_SHOWN = 12


def inspect_data(label: str, decoded: Decoded) -> None:
    data = decoded.data
    if len(data.classes) < 2:
        raise InputError(f"{label} has only the class {data.classes[0]!r}; classification needs two or more")
    _require_units_within_official_splits(label, data)
    counts = {
        name: np.bincount(examples.labels, minlength=len(data.classes)) for name, examples in data.environments.items()
    }
    if len(counts) > MAX_ENVIRONMENTS_SHOWN:
        log.info("%s: %s", label, _count_summary(data.classes, counts))
    else:
        log.info("%s: examples by class and environment\n%s", label, _count_table(data.classes, counts))
    if inputs := decoded.dataset.describe_inputs(decoded.entry):
        log.info("%s: features\n%s", label, inputs)
    gaps = [f"{name} has no {_missing(data.classes, row)}" for name, row in counts.items() if not row.all()]
    if gaps:
        log.warning(listing(f"{label}: classes are missing from some environments", gaps, limit=5))
    if data.first_copy is not None:
        repeats = np.flatnonzero(data.first_copy != np.arange(len(data.first_copy)))
        pairs = [f"{_id(data, row)} = {_id(data, data.first_copy[row])}" for row in repeats.tolist()]
        log.info(listing(f"{label}: copies of other examples ({len(pairs):,})", pairs, limit=10))


def _require_units_within_official_splits(label: str, data: Data) -> None:
    if data.units is None or data.official is None:
        return
    pairs, rows = np.unique(np.column_stack([data.units, data.official]), axis=0, return_index=True)
    if len(straddling := np.flatnonzero(pairs[1:, 0] == pairs[:-1, 0])):
        examples = [
            " and ".join(f"{_id(data, rows[pair])} ({OFFICIAL_SPLITS[pairs[pair, 1]]})" for pair in (first, first + 1))
            for first in straddling
        ]
        raise InputError(
            listing(f"{label}: these examples have one unit, but different official splits", examples, limit=5)
            + "\nPut all examples of a unit in one split. If the data has environments, `ignore_split: true` lets "
            "shiftsweep divide it instead."
        )


def _id(data: Data, row: int) -> str:
    value = data.ids_of(np.array([row])).item()
    return value if isinstance(value, str) else f"row {value}"


def _missing(classes: list[str], counts: np.ndarray) -> str:
    names = [classes[number] for number in np.flatnonzero(counts == 0)]
    return ", ".join(names[:10]) + f" and {len(names) - 10:,} more" * (len(names) > 10)


def _count_summary(classes: list[str], counts: dict[str, np.ndarray]) -> str:
    """For more environments than a table has room for."""

    def spread(names: list[str], sizes: np.ndarray) -> str:
        low, high = (f"{sizes[position]:,} ({names[position]})" for position in (sizes.argmin(), sizes.argmax()))
        return f"from {low} to {high}, median {np.median(sizes):,.0f}"

    table = np.array(list(counts.values()))
    return (
        f"{table.sum():,} examples of {len(classes):,} classes in {len(counts):,} environments\n"
        f"  in an environment: {spread(list(counts), table.sum(axis=1))}\n"
        f"  of a class: {spread(classes, table.sum(axis=0))}"
    )


def _count_table(classes: list[str], counts: dict[str, np.ndarray]) -> str:
    rows = [["", *counts]]
    rows += [
        [name, *(f"{row[number]:,}" for row in counts.values())]
        for number, name in enumerate(classes[:MAX_CLASSES_SHOWN])
    ]
    rows.append([f"all {len(classes)}", *(f"{row.sum():,}" for row in counts.values())])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows)
