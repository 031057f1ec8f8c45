"""The rows that `--conformal` adds."""

from collections.abc import Sequence
from dataclasses import replace

from .cells import Cell
from .columns import Column
from .decisions import CONFORMAL, COVERAGE, Decisions
from .rows import Reduction, Row, environments_of
from .shifts import shift_rows, shifts_of

MAX_ENVIRONMENTS = 8
"""A split of more has only its worst, unless `--environments` is given."""


def with_conformal_rows(
    rows: Sequence[Row], columns: Sequence[Column], decisions: Decisions, environments: bool
) -> list[Row]:
    """On each held-out split that `rows` show, unless they name such a row themselves."""
    if any(row.metric in CONFORMAL for row in rows):
        return [row for row in rows if row.named or not (row.metric in CONFORMAL and row.split == "id_train")]
    splits = list(dict.fromkeys(row.split for row in rows if row.split != "id_train")) or ["ood_test"]
    wholes = [Row(split, name, own=decisions.metrics[name]) for name in CONFORMAL for split in splits]
    return [*rows, *(wholes if environments else (part for row in wholes for part in _in_parts(row, columns)))]


def where_sets_exist(cells: Sequence[Cell]) -> list[Cell]:
    """Without the conformal rows of a dataset that has no value in any, unless it has no other rows."""
    with_sets = {
        cell.column.data.dataset for cell in cells if cell.row.metric in CONFORMAL and cell.values + cell.short
    }
    lacking = {cell.column.data.dataset for cell in cells if cell.row.metric not in CONFORMAL} - with_sets
    return [cell for cell in cells if not (cell.row.metric in CONFORMAL and cell.column.data.dataset in lacking)]


def _in_parts(row: Row, columns: Sequence[Column]) -> list[Row]:
    if row.split == "ood_test" and shifts_of(columns) and not columns[0].held_out:
        return shift_rows(columns, [row])
    has_several = any(len(run.scores.get(row.split, ())) > 1 for column in columns for run in column.runs)
    names, parts = environments_of(columns, row.split), [row]
    if has_several and len(names) <= MAX_ENVIRONMENTS:
        parts += [replace(row, scope=env, environments=(env,)) for env in names]
    has_groups = any(run.attributes for column in columns for run in column.runs)
    if row.metric == COVERAGE and (has_groups or (has_several and len(names) > MAX_ENVIRONMENTS)):
        parts.append(replace(row, reduction=Reduction.WORST))
    return parts
