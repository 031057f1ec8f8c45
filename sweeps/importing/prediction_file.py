"""A file of predictions as columns: what each row says of its model and its example."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...datasets.core.errors import InputError, listing, nearest
from ...datasets.core.names import MISSING, plain_name, whole_number
from ...datasets.split_names import usual_meaning
from ...datasets.tables.csv_file import MissingColumns
from ...datasets.tables.files import read_file
from ...datasets.tables.roles import problems_in, tidied
from ...datasets.tables.sheet import Coded, Sheet, column_key, parts_of
from ...datasets.tables.units import Known, find_suspects
from ...trainables.metrics import ORACLE_SPLIT, SPLITS
from .prediction_numbers import ClassColumns, class_columns

NEEDED = ("dataset", "algorithm", "seed", "split", "environment", "label")
OPTIONAL = ("held_out", "id", "group", "unit")
"""A run has each of these in all its rows, or in none."""
USUAL_SPLITS = {"train": "id_train", "valid": "id_valid", "test": "ood_test"}
ROW_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")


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
