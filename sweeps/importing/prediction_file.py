"""A file of predictions as columns: each row's model, example and logits."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...datasets.core.errors import InputError, listing, nearest
from ...datasets.core.names import MISSING, MISSING_LABELS, ambiguous_names, plain_name, sorted_classes, whole_number
from ...datasets.split_names import usual_meaning
from ...datasets.tables.csv_file import MissingColumns
from ...datasets.tables.files import read_file
from ...datasets.tables.number_text import matches, read_numbers
from ...datasets.tables.roles import problems_in, tidied
from ...datasets.tables.sheet import Coded, Sheet, column_key, parts_of
from ...datasets.tables.units import Known, find_suspects
from ...trainables.metrics import ORACLE_SPLIT, SPLITS
from ...trainables.metrics.zeros import ZERO, is_zero

NEEDED = ("dataset", "algorithm", "seed", "split", "environment", "label")
OPTIONAL = ("held_out", "id", "group", "unit")
"""A run has each of these in all its rows, or in none."""
USUAL_SPLITS = {"train": "id_train", "valid": "id_valid", "test": "ood_test"}
ROW_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")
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


@dataclass(frozen=True)
class PredictionFile:
    sheet: Sheet
    roles: dict[str, Coded]
    """By the names in NEEDED and OPTIONAL. An optional column is "" where it is empty or absent."""
    outputs: list[ClassColumns]
    """The logits, the probabilities, or both in that order."""

    def text(self, role: str, row: int) -> str:
        return self.roles[role].values[self.roles[role].codes[row]]

    def optional(self, role: str, rows: np.ndarray) -> Coded | None:
        if "" not in (column := self.roles[role].take(rows)).values:
            return column
        if len(column.values) > 1:
            raise self.sheet.error(rows[column.rows_with("")[0]], f"it has no {role}, though other rows of its run do")
        return None


def read_prediction_file(path: Path) -> PredictionFile:
    try:
        sheet = read_file(path, {name: name for name in NEEDED})
    except MissingColumns as error:
        _require_columns(path, list(error.names))
        raise
    _require_columns(path, sheet.names)
    if not len(sheet):
        raise InputError(f"{path} has no predictions below its header")
    roles = {role: _column(sheet, role) for role in (*NEEDED, *OPTIONAL)}
    # A label is checked against the class columns instead.
    if problems := [each for role in NEEDED if role != "label" for each in problems_in(sheet, roles[role], role)]:
        raise InputError(listing(str(path), problems))
    file = PredictionFile(sheet, roles, class_columns(sheet, set(roles["label"].values)))
    roles["seed"], roles["split"] = _seeds(file), _splits(file)
    if sheet.find("unit") is None:
        roles["unit"] = _column(sheet, "unit", _unnamed_unit(file))
    return file


def as_ids(column: Coded) -> np.ndarray:
    """Row numbers if they all are, and otherwise text, as a trained run stores them."""
    are_numbers = all(map(ROW_NUMBER.fullmatch, column.values))
    return np.array(list(map(int, column.values)) if are_numbers else column.values)[column.codes]


def _require_columns(path: Path, names: list[str]) -> None:
    if lacking := [name for name in NEEDED if name not in map(column_key, names)]:
        meant = nearest(lacking[0], names)
        raise InputError(
            f"{path} has no column {', '.join(lacking)}{f' (is {meant!r} meant?)' if meant else ''}. It needs "
            f"{', '.join(NEEDED)}, and p:CLASS or logit:CLASS for each class. It has {', '.join(names)[:300]}"
        )


def _unnamed_unit(file: PredictionFile) -> str | None:
    """A column that looks like a patient's in the first run. Keeping its values together can only prevent a leak."""
    sheet, roles = file.sheet, file.roles
    columns = {
        name: cells
        for name, cells in zip(sheet.names, sheet.columns, strict=True)
        if name and ":" not in name and column_key(name) not in roles and pa.types.is_large_string(cells.type)
    }
    if not columns:
        return None
    of_run = [roles[role].codes == roles[role].codes[0] for role in ("dataset", "algorithm", "seed", "held_out")]
    rows = np.flatnonzero(np.all(of_run, axis=0))
    parts = parts_of(roles["environment"].take(rows), roles["split"].take(rows))
    known = Known(roles["label"].take(rows).codes, parts, None)
    suspects = find_suspects({name: cells.take(rows) for name, cells in columns.items()}, known)
    return suspects[0].name if suspects else None


def _column(sheet: Sheet, role: str, name: str | None = None) -> Coded:
    if (position := sheet.find(name or role)) is None:
        return Coded([""], np.zeros(len(sheet), np.int32))
    column = sheet.coded(position)
    if role == "id":
        # Plain row numbers, of which there may be millions, need no tidying.
        return column if all(map(str.isdecimal, column.values)) else column.renamed(_tidy_id)
    if role == "held_out":
        # R writes an empty cell as NA, which may also be an environment.
        environments = _column(sheet, "environment").values
        column = column.renamed(lambda name: "" if name in {*MISSING, "NA"} - {*environments} else plain_name(name))
        return column.renamed(lambda name: name if name in environments else whole_number(name))
    column = tidied(column, role, as_written=role in ("dataset", "algorithm"))
    if role in OPTIONAL:
        column = column.renamed(lambda name: "" if name in MISSING else name)
    return column.renamed(str.casefold) if role == "unit" else column


def _tidy_id(text: str) -> str:
    """As it would be without Windows' separators, pandas' 12.0 for 12, or R's 1e+05."""
    if re.fullmatch(r"\de\+0\d", text):
        return str(int(float(text)))
    return "" if text in MISSING else whole_number(plain_name(text).replace("\\", "/").removeprefix("./"))


def _seeds(file: PredictionFile) -> Coded:
    seeds = file.roles["seed"]
    for seed in seeds.values:
        if not re.fullmatch(r"[0-9]{1,20}", seed):
            problem = f"the seed {seed!r} is not a whole number of 0 or more. Give 0 for a model that has none"
            raise file.sheet.error(seeds.rows_with(seed)[0], problem)
    return seeds.renamed(lambda seed: str(int(seed)))


def _splits(file: PredictionFile) -> Coded:
    splits = file.roles["split"].renamed(lambda name: re.sub("[ -]", "_", name.lower()))
    spelled: dict[str, str] = {}
    for name in splits.values:
        meaning = name if name in (*SPLITS, ORACLE_SPLIT) else USUAL_SPLITS.get(usual_meaning(name))
        if not meaning:
            raise file.sheet.error(splits.rows_with(name)[0], f"the split {name!r} is none of {', '.join(SPLITS)}")
        if meaning == "id_valid" and name.startswith("ood"):
            meaning = "ood_valid"
        # WILDS has `id_val` and `val`, and a temperature must not be fitted on the second.
        if (other := spelled.setdefault(meaning, name)) != name:
            problem = f"both {other!r} and {name!r} would be {meaning}. Name each as one of {', '.join(SPLITS)}"
            raise file.sheet.error(splits.rows_with(name)[0], problem)
    return splits.renamed({name: meaning for meaning, name in spelled.items()}.__getitem__)
