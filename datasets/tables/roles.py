"""What a sheet's columns say about each example: its label, environment, group, unit and split."""

from abc import abstractmethod
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..core.errors import InputError, listing
from ..core.names import MISSING_LABELS, ambiguous_names, missing_values, plain_name, sorted_classes, whole_number
from ..core.options import Options, Texts, digest, file_digest
from ..own import ONLY_ENVIRONMENT, DividedData, Division, stand_in_rows
from ..split_names import (
    LEAVE_OUT,
    MAX_SPLITS,
    SPLIT_COLUMN,
    SplitValues,
    UnknownSplit,
    are_split_names,
    split_refusal,
    usual_meaning,
)
from ..storage.folders import Folders
from ..storage.index import write_index
from .features import is_added_on_saving
from .files import environment_of, matching_files, read_file, read_files
from .number_text import is_whole, zeros_matter
from .sheet import Coded, Sheet, column_key, parts_of, text_column
from .units import Known, can_be_units, find_among_groups, find_suspects, unit_refusal

MAX_LINES_SHOWN = 20
GAP_CURES = {
    "label": "To leave out the rows that have no label, set `skip_unlabelled: true`. "
    "To adapt to an environment that has none, name it in `unlabelled_envs`.",
    "unit": "Give every row its unit. One that belongs with no other row needs a value of its own.",
}
SHEET_OPTIONS = ("columns", "splits", "header", "ignore_split", "not_units", "skip_unlabelled")
"""They reach a run's key through the examples that they select."""


class ColumnNames(Options):
    """What the file calls its columns."""

    label: str = "label"
    """The column with each example's class."""
    environment: str | None = None
    """By default `environment`, if there is such a column. Data with a split needs none."""
    group: str | None = None
    """The column that divides each class into groups, such as a picture's background."""
    unit: str | None = None
    """The column, such as a patient's number, whose examples must stay on one side of every split.
    By default `unit`, if there is such a column."""
    split: str | None = None
    """The column with the official split. By default `split`, if there is such a column."""

    found_unnamed: ClassVar[tuple[str, ...]] = ("environment", "split")

    def needed(self) -> dict[str, str]:
        return {role: name for role, name in self if name is not None}

    def inputs(self) -> dict[str, str]:
        """Columns by which to know the header of a file that has no labels."""
        return {}

    def positions(self, sheet: Sheet) -> dict[str, int]:
        """By role, for those that the sheet has."""
        named = {role: sheet.position(name, f"columns.{role}") for role, name in self.needed().items()}
        usual = {role: sheet.find(role) for role in self.found_unnamed if role not in named}
        if shared := [role for role, at in named.items() if role != "label" and at == named["label"]]:
            raise InputError(f"the column {self.label!r} cannot be both the label and the {shared[0]}")
        return named | {role: at for role, at in usual.items() if at is not None and at not in named.values()}


class Annotations(NamedTuple):
    sheet: Sheet
    """Without the rows that are left out."""
    rows: np.ndarray
    """Their numbers in the whole sheet, from 0."""
    other_columns: list[int]
    """The positions of those that have no role."""
    labels: Coded
    environments: list[str]
    attributes: list[str] | None
    units: list[str] | None
    official: list[str] | None
    parts: np.ndarray
    """Shape (rows,): a number for each combination of environment, official split and file."""

    def write_index(self, entry: Path) -> None:
        """An example's id is its row's number."""
        write_index(
            entry,
            sorted_classes(self.labels.values),
            self.labels.cells(),
            self.environments,
            attributes=self.attributes,
            units=self.units,
            official=self.official,
            ids=self.rows.tolist(),
        )

    def division(self) -> Division:
        return Division.of(self.environments, self.official, self.attributes is not None)


def annotate(
    sheet: Sheet,
    columns: ColumnNames,
    splits: SplitValues | None,
    ignore_split: bool,
    is_unlabelled: np.ndarray,
    numbers_as_names: bool = False,
    label_is_code: bool = False,
) -> Annotations:
    """With `numbers_as_names`, the labels and environments `1.0` and `1` are not read as one. With `label_is_code`,
    such labels are two classes, unless the ending is only a habit of some files or environments."""
    positions = columns.positions(sheet)
    others = [position for position in range(len(sheet.names)) if position not in positions.values()]
    in_columns = {role: sheet.coded(at) for role, at in positions.items() if role != "path"}
    by_files, roles = sheet.named_by_files.get("split"), sheet.named_by_files | in_columns
    if by_files and "split" in in_columns and not (columns.split or ignore_split):
        roles["split"] = _column_or_files(sheet, in_columns["split"], by_files)
    if ignore_split or ("split" in roles and len(roles["split"].values) == 1 and not splits and not columns.split):
        roles.pop("split", None)
    if not ignore_split and "split" not in roles:
        _refuse_unnamed_split(sheet, others, splits)
    if not roles.keys() & {"environment", "split"}:
        raise InputError(
            f"{sheet.path} has neither environments nor a split, so nothing could be held out. Name a column with "
            "`columns: {environment: NAME}` or `columns: {split: NAME}`. If each has a file of its own, "
            f"give a pattern such as `path: ./*{sheet.path.suffix}`."
        )
    roles.setdefault("environment", Coded([ONLY_ENVIRONMENT], np.zeros(len(sheet), np.int32)))
    rows = np.arange(len(sheet))
    if "split" in roles:
        read = _with_stand_ins(roles, ["environment", "split"], is_unlabelled)
        roles["split"] = _official(sheet, read["environment"], read["split"], splits or SplitValues())
        if LEAVE_OUT in roles["split"].values:
            left_out = roles["split"].rows_with(LEAVE_OUT)
            rows = np.delete(rows, left_out[~is_unlabelled[left_out]])
            sheet, roles = sheet.take(rows), {role: column.take(rows) for role, column in roles.items()}
    roles = _with_stand_ins(roles, ["label", "group", "split"], is_unlabelled[rows])
    if "environment" not in in_columns:
        _require_named_by_files(sheet, roles["environment"])
    written = _without_full_stops(sheet, roles["label"].renamed(plain_name))
    roles["label"] = written
    for role in [role for role in roles if role != "split"]:
        roles[role] = tidied(roles[role], role, numbers_as_names and role in ("label", "environment"))
    parts = parts_of(roles["environment"], roles.get("split"), sheet.files)
    are_codes = len(written.values) > len(roles["label"].values) and zeros_matter(written, parts)
    if are_codes and not label_is_code and not all(map(is_whole, roles["label"].values)):
        # They are then refused as two spellings.
        roles["label"] = written
    require_clear(sheet, {role: column for role, column in roles.items() if role != "split"})
    labels = written if are_codes and label_is_code else roles["label"]
    attributes, official = (roles[role].cells() if role in roles else None for role in ("group", "split"))
    units = unit_names(roles["unit"]) if "unit" in roles else None
    return Annotations(sheet, rows, others, labels, roles["environment"].cells(), attributes, units, official, parts)


def _with_stand_ins(roles: dict[str, Coded], names: list[str], is_unlabelled: np.ndarray) -> dict[str, Coded]:
    if not is_unlabelled.any():
        return roles
    return roles | {role: roles[role].take(stand_in_rows(is_unlabelled)) for role in names if role in roles}


def unit_names(column: Coded) -> list[str]:
    """Two spellings of a unit are taken as one, since that can only prevent a leak."""
    return column.renamed(str.casefold).cells()


def require_clear(sheet: Sheet, roles: dict[str, Coded]) -> None:
    if problems := [problem for role, column in roles.items() for problem in problems_in(sheet, column, role)]:
        gaps = [role for role, column in roles.items() if missing_values(role, column.values)]
        cures = [GAP_CURES.get(role, f"Give every row its {role}, or remove those that have none.") for role in gaps]
        raise InputError("\n".join([listing(str(sheet.path), problems), *cures]))


def _require_named_by_files(sheet: Sheet, environments: Coded) -> None:
    if sheet.files and "" in environments.values:
        file = Path(sheet.files.values[sheet.files.codes[environments.rows_with("")[0]]])
        raise InputError(
            f"{sheet.path}: the name of {file.name} gives no environment, but other names give "
            f"{max(environments.values)!r}. Name each file after its split, as in train{file.suffix}, or each after "
            f"its environment too, as in north_train{file.suffix}"
        )


def _without_full_stops(sheet: Sheet, labels: Coded) -> Coded:
    """In some of UCI's sets, every row of the test file ends in one, and no row of the training file."""
    stops = np.array([value.endswith(".") for value in labels.values])
    if not sheet.files or stops.all() or not stops.any():
        return labels
    shares = np.bincount(sheet.files.codes, stops[labels.codes]) / np.bincount(sheet.files.codes)
    bare = labels.renamed(lambda value: value.removesuffix("."))
    return bare if len(bare.values) < len(labels.values) and not (shares % 1).any() else labels


def _column_or_files(sheet: Sheet, column: Coded, files: Coded) -> Coded:
    """Both name splits. The column may divide the other files further, but a test file must stay one."""
    if len(column.values) == 1:
        return files
    of_file, of_cell = (np.array(list(map(usual_meaning, each.values)))[each.codes] for each in (files, column))
    if len(rows := np.flatnonzero((of_file == "test") & np.isin(of_cell, ["train", "valid"]))):
        raise InputError(
            f"{sheet.place(rows[0])} is in a test file, but its column `split` says "
            f"{column.values[column.codes[rows[0]]]!r}. To follow the column, set `columns: {{split: split}}`. "
            "To follow the files, remove it."
        )
    return column


def _refuse_unnamed_split(sheet: Sheet, others: list[int], splits: SplitValues | None) -> None:
    for position in others:
        name, column = column_key(sheet.names[position]), sheet.columns[position]
        # The first rows rule out most columns, which saves a second for each million.
        if not pa.types.is_large_string(column.type) or len(pc.unique(column[:1000])) > MAX_SPLITS:
            continue
        values = pc.unique(column)[: MAX_SPLITS + 1].to_pylist()
        if 1 < len(values) <= MAX_SPLITS and (SPLIT_COLUMN.fullmatch(name) or are_split_names(values)):
            raise InputError(f"{sheet.path}: {split_refusal(f'the column {name!r}')}")
    if splits:
        raise InputError(f"`splits` is given, but {sheet.path} has no column `split`. Name it in `columns`.")


def _official(sheet: Sheet, environments: Coded, column: Coded, splits: SplitValues) -> Coded:
    count = len(column.values)
    pairs = np.unique(environments.codes.astype(np.int64) * count + column.codes).tolist()
    try:
        meanings = splits.meanings(
            {(environments.values[pair // count], column.values[pair % count]) for pair in pairs}
        )
    except UnknownSplit as error:
        problem = str(error)
        if not error.value and column is sheet.named_by_files.get("split"):
            problem = (
                "the file's name gives no split, though other names do. Add one to it, such as `_train`, "
                "or say what such files are for, as in `splits: {train: ''}`"
            )
        raise sheet.error(column.rows_with(error.value)[0], problem) from None
    return column.renamed(meanings.__getitem__)


def tidied(column: Coded, role: str, as_written: bool) -> Coded:
    """pandas writes 1.0 for 1 in a column that once had a gap, and a spreadsheet TRUE for true."""
    column = column.renamed(plain_name)
    if as_written:
        return column
    if {value.lower() for value in column.values} <= {"true", "false"}:
        return column.renamed(str.lower)
    whole = column.renamed(whole_number)
    return whole if role != "environment" or all(value.lstrip("-").isdecimal() for value in whole.values) else column


def problems_in(sheet: Sheet, column: Coded, role: str) -> list[str]:
    if "" in column.values:
        rows = column.rows_with("")
        more = [f"and {len(rows) - MAX_LINES_SHOWN + 1:,} more lines"] * (len(rows) >= MAX_LINES_SHOWN)
        return [f"{sheet.place(row)} has no {role}" for row in rows[: MAX_LINES_SHOWN - 1]] + more
    problems = missing_values(role, column.values) + (ambiguous_names(role, column.values) if role != "unit" else [])
    if role == "label" and not problems:
        problems = _stray_words(column)
    return [f"{_place_of(sheet, column, problem)}{problem}" for problem in problems[:MAX_LINES_SHOWN]]


def _stray_words(labels: Coded) -> list[str]:
    """Among numbers, a word that only one row has is a slip, not a class."""
    counts = np.bincount(labels.codes)
    words = [code for code, value in enumerate(labels.values) if not is_whole(value)]
    if not words or counts[words].max() > 1 or len(words) > len(labels.codes) / 10:
        return []
    return [
        f"the label {labels.values[code]!r} is in no other row, and the others are numbers; correct or remove it"
        for code in words
    ]


def _place_of(sheet: Sheet, column: Coded, problem: str) -> str:
    """The first row with the rarest of the values that the message quotes."""
    rows = min((column.rows_with(value) for value in column.values if repr(value) in problem), key=len)
    return f"{sheet.place(rows[0])}: "


def with_units(
    table: Annotations, not_units: Collection[str], declared: Collection[str], group: str | None
) -> Annotations:
    """`declared` are the columns that the sweep file lists as features."""
    sheet = table.sheet
    cleared = {sheet.names[sheet.position(name, "not_units")] for name in not_units}
    positions = {
        sheet.names[at]: at
        for at in table.other_columns
        if sheet.names[at] and pa.types.is_large_string(sheet.columns[at].type) and not is_added_on_saving(sheet, at)
    }
    columns = {name: sheet.columns[at] for name, at in positions.items()}
    groups, units = (Coded.of_texts(each) if each else None for each in (table.attributes, table.units))
    parts = table.parts * len(groups.values) + groups.codes if groups else table.parts
    known = Known(table.labels.codes, parts, units)
    suspects = find_suspects(columns, known, cleared)
    for name in [] if units else [name for name in positions if name not in cleared]:
        # A column `units` is more often a count, so its values must speak for it.
        is_usual = column_key(name) == "unit" or (column_key(name) == "units" and name in [s.name for s in suspects])
        if is_usual and column_key(name) not in map(column_key, declared):
            column = tidied(sheet.coded(positions[name]), "unit", as_written=False)
            if can_be_units(column, table.parts):
                require_clear(sheet, {"unit": column})
                others = [at for at in table.other_columns if at != positions[name]]
                table = table._replace(units=unit_names(column), other_columns=others)
                return with_units(table, not_units, declared, group)
    if group and table.attributes and (name := sheet.names[sheet.position(group, "columns.group")]) not in cleared:
        cells = text_column(pa.array(table.attributes))
        suspects += find_among_groups(name, cells, columns, known._replace(parts=table.parts))
    if suspects:
        raise InputError(f"{sheet.path}: {unit_refusal('column', suspects)}")
    return table


class SheetData(DividedData):
    path: Path
    """A CSV, parquet or JSON lines file. In a pattern such as ./*.csv, `*` names each file's environment or split."""
    splits: SplitValues | None = None
    """What the data calls its official splits, such as {train: 0, valid: 1, test: 2}."""
    header: Texts = ()
    """The names of all columns, for a file that has no header."""
    ignore_split: bool = False
    """Accept a file that has a column such as `split`, and do not follow it."""
    not_units: Texts | None = None
    """Columns that look like a unit, such as a patient, though the rows that share a value are independent."""
    skip_unlabelled: bool | None = None
    """Leave out the rows whose label is missing."""

    @abstractmethod
    def annotations(self) -> Annotations: ...

    def read_division(self) -> Division:
        return self.annotations().division()

    def _missing_labels(self, labels: list[str]) -> set[str]:
        return MISSING_LABELS.intersection(labels)

    def _read_files(self, columns: ColumnNames, read: Callable[..., Sheet] = read_file) -> Sheet:
        """`read` takes the arguments of `read_file`. The file of an unlabelled environment needs fewer columns."""

        def read_one(file: Path) -> Sheet:
            needed = columns.needed()
            if plain_name(environment_of(file, self.path)) not in self.unlabelled_environments():
                return read(file, needed, self.header)
            unread = [needed.pop(role) for role in ("label", "group", "split") if role in needed]
            sheet = read(file, needed | columns.inputs(), self.header)
            absent, gaps = [name for name in unread if not sheet.find_all(name)], text_column(pa.nulls(len(sheet)))
            return replace(sheet, names=sheet.names + absent, columns=sheet.columns + [gaps] * len(absent))

        return read_files(self.path, read_one)

    def _is_unlabelled(self, sheet: Sheet, columns: ColumnNames, numbers_as_names: bool) -> np.ndarray:
        """A mask of the rows in `unlabelled_envs`."""
        position = columns.positions(sheet).get("environment") if self.unlabelled_envs else None
        if not (column := sheet.named_by_files.get("environment") if position is None else sheet.coded(position)):
            return np.zeros(len(sheet), bool)
        column = tidied(column, "environment", numbers_as_names)
        return np.isin(column.values, self.unlabelled_environments())[column.codes]

    def _annotate(self, sheet: Sheet, columns: ColumnNames, features: Collection[str] = (), **how: bool) -> Annotations:
        """`features` are the columns that the sweep file lists as such. The rest is as for `annotate`."""
        rows = np.arange(len(sheet))
        is_unlabelled = self._is_unlabelled(sheet, columns, how.get("numbers_as_names", False))
        if self.skip_unlabelled:
            labels = sheet.coded(sheet.position(columns.label, "columns.label"))
            has_label = ~np.isin(labels.values, list(self._missing_labels(labels.values)))
            if not len(rows := rows[has_label[labels.codes] | is_unlabelled]):
                raise InputError(f"no row of {sheet.path} has a label in the column {columns.label!r}")
            sheet = sheet.take(rows)
        found = annotate(sheet, columns, self.splits, self.ignore_split, is_unlabelled[rows], **how)
        return with_units(found._replace(rows=rows[found.rows]), self.not_units or (), features, columns.group)


class SheetExamples(SheetData):
    """The rows hold the examples themselves, and name no other files."""

    def own_files(self) -> list[Path]:
        return matching_files(self.path)

    def identity(self, folders: Folders) -> str:
        # A pattern's files have names that mean something.
        return digest([(str(file), file_digest(file)) for file in matching_files(self.path)])
