"""The columns `p:CLASS` and `logit:CLASS`, and how they become finite logits."""

import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...datasets.core.errors import InputError
from ...datasets.core.names import MISSING_LABELS, ambiguous_names, sorted_classes
from ...datasets.tables.number_text import matches, read_numbers
from ...datasets.tables.roles import tidied
from ...datasets.tables.sheet import Coded, Sheet, column_key
from ...trainables.metrics.zeros import ZERO, is_zero

LOGIT, PROBABILITY = KINDS = ("logit", "p")
CLASS_COLUMN = re.compile(r"(logit|p)\s*:\s*(.+)", re.I | re.S)
SUM_TOLERANCE, ROUNDED_SUM_TOLERANCE = 0.01, 0.05
MAX_LOGIT = 1e12


class ClassColumns(NamedTuple):
    kind: str
    classes: list[str]
    """Sorted, so that the order of the columns cannot decide a tie."""
    values: np.ndarray
    """Shape (rows, classes). NaN in an empty cell."""


class Outputs(NamedTuple):
    """Of one run."""

    classes: list[str]
    logits: np.ndarray


def class_columns(sheet: Sheet, labels: set[str]) -> list[ClassColumns]:
    found = [(at, match) for at, name in enumerate(sheet.names) if (match := CLASS_COLUMN.fullmatch(name))]
    if not found:
        raise InputError(
            f"{sheet.path} needs a column for each class, named p:CLASS for a probability or logit:CLASS for a logit, "
            f"such as p:cat. It has {', '.join(sheet.names)[:300]}"
        )
    by_kind = {kind: {at: match[2] for at, match in found if match[1].lower() == kind} for kind in KINDS}
    return [_read(sheet, kind, written, labels) for kind, written in by_kind.items() if written]


def _read(sheet: Sheet, kind: str, written: dict[int, str], labels: set[str]) -> ClassColumns:
    names = tidied(Coded(list(written.values()), np.arange(len(written))), "label", as_written=False).cells()
    # A header's letter case does not matter, so `P:CAT` is the column of the label `cat`.
    spelled = {column_key(label): label for label in sorted(labels - set(names))}
    names = [name if name in labels else spelled.get(column_key(name), name) for name in names]
    if len(positions := dict(zip(names, written, strict=True))) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"{sheet.path}: two columns are named {kind}:{twice}")
    if problems := ambiguous_names("class", names):
        raise InputError(f"{sheet.path}: {problems[0]}")
    classes, values = sorted_classes(names), np.empty((len(sheet), len(names)), order="F")
    for index, name in enumerate(classes):
        values[:, index] = _numbers(sheet, positions[name])
    return ClassColumns(kind, classes, values)


def _numbers(sheet: Sheet, position: int) -> np.ndarray:
    if pa.types.is_large_string((cells := sheet.columns[position]).type):
        with suppress(pa.ArrowInvalid):
            return pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.float64()).to_numpy()
    column = sheet.coded(position)
    reading = read_numbers(distinct := pa.array(column.values, pa.string()))
    # No probability or logit is written with a thousands separator.
    values = np.where(matches(distinct, ","), reading.comma, reading.point) / np.where(reading.symbols == "%", 100, 1)
    values[~np.isin(reading.symbols, ["", "%"])] = np.nan
    values[matches(distinct, "(?i)^[-−]inf(inity)?$")] = -np.inf
    for code in np.flatnonzero(np.isnan(values)):
        if (text := column.values[code]) not in MISSING_LABELS:
            raise sheet.error(column.rows_with(text)[0], f"{text[:40]!r} in {sheet.names[position]} is not a number")
    return values[column.codes]


def outputs_of(sheet: Sheet, offered: list[ClassColumns], rows: np.ndarray) -> Outputs:
    """Columns that are empty in all these rows belong to another dataset, or to a model of the other kind."""
    for columns in offered:
        values = columns.values[rows]
        if (is_used := ~np.isnan(values).all(axis=0)).any():
            break
    else:
        raise sheet.error(rows[0], "its run has no probabilities and no logits")
    classes = [name for name, used in zip(columns.classes, is_used, strict=True) if used]
    if len(classes) < 2:
        problem = (
            f"{columns.kind}:{classes[0]} is its only class column. Give one for each class, also if there are two"
        )
        raise sheet.error(rows[0], problem)
    values = values if is_used.all() else values[:, is_used]
    is_allowed = values <= MAX_LOGIT if columns.kind == LOGIT else (values >= 0) & (values <= 1 + SUM_TOLERANCE)
    if not is_allowed.all():
        row, at = np.unravel_index(is_allowed.argmin(), values.shape)
        found = "empty or NaN" if np.isnan(values[row, at]) else f"{values[row, at]:g}"
        hint = ". A probability lies from 0 to 1, and a logit's column is logit:CLASS" * (columns.kind == PROBABILITY)
        raise sheet.error(rows[row], f"{columns.kind}:{classes[at]} is {found}{hint}")
    logits = (_checked_logits if columns.kind == LOGIT else _logarithms)(sheet, rows, values)
    return Outputs(classes, np.ascontiguousarray(np.where(is_zero(logits), ZERO, logits)))


def _checked_logits(sheet: Sheet, rows: np.ndarray, logits: np.ndarray) -> np.ndarray:
    if (is_void := is_zero(logits).all(axis=1)).any():
        raise sheet.error(rows[is_void.argmax()], "every logit is minus infinity")
    if logits.min() >= 0 and np.abs(logits.sum(axis=1) - 1).max() <= SUM_TOLERANCE:
        raise sheet.error(rows[0], "its run's logits sum to 1, so they are probabilities. Name their columns p:CLASS")
    return logits


def _logarithms(sheet: Sheet, rows: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """The softmax scales each row to sum to 1, which is right only where rounding kept it from that."""
    errors = np.abs((sums := probabilities.sum(axis=1)) - 1)
    if errors.max() > SUM_TOLERANCE and (is_off := errors > _rounding_tolerance(probabilities)).any():
        row = is_off.argmax()
        raise sheet.error(rows[row], f"its probabilities sum to {sums[row]:.4g}, not to 1. Is a class missing?")
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def _rounding_tolerance(probabilities: np.ndarray) -> float:
    for decimals in (2, 3, 4):
        if np.allclose(probabilities, probabilities.round(decimals), rtol=0, atol=1e-7):
            most = probabilities.shape[1] * 10**-decimals / 2
            return min(max(most, SUM_TOLERANCE), ROUNDED_SUM_TOLERANCE) + 1e-6
    return SUM_TOLERANCE
