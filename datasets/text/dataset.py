"""A user's texts, with one row for each example. The cache holds the texts, which each model tokenises for itself."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from ..base import Data
from ..core.errors import InputError
from ..core.names import MISSING_LABELS, overlapping
from ..core.options import Texts, digest
from ..loading.copies import write_contents
from ..own import IDENTITY_FILE, OwnData
from ..storage.folders import Folders
from ..storage.index import read_index
from ..tables.number_text import is_quantity, is_scattered, regression_refusal
from ..tables.roles import SHEET_OPTIONS, Annotations, ColumnNames, SheetExamples
from ..tables.sheet import Coded, Sheet
from .stored import StoredTexts, hashed, with_stored_texts, write_texts

ROWS_AT_ONCE = 4096
TRUTH_VALUES = {"true": "1", "yes": "1", "false": "0", "no": "0"}


class TextColumns(ColumnNames):
    text: Texts = Field(default=("text",), min_length=1, max_length=2)
    """The column with each example's text, or two columns for pairs of texts."""
    groups: Texts | None = Field(default=None, min_length=1)
    """In place of `group`, for groups that overlap: a column for each, true or at least 0.5 for its members."""

    @model_validator(mode="after")
    def _one_kind_of_group(self) -> Self:
        if self.group and self.groups:
            raise ValueError("give either `group`, one column of names, or `groups`, a column for each group")
        return self

    def needed(self) -> dict[str, str]:
        return {role: name for role, name in super().needed().items() if role not in ("text", "groups")}

    def inputs(self) -> dict[str, str]:
        return {"text": self.text[0]}


class Text(SheetExamples):
    """Texts, or pairs of texts, in a CSV, parquet or JSON lines file. Columns that have no role are ignored."""

    columns: TextColumns = TextColumns()
    """What the file calls its text, label, environment, group, unit and split."""

    not_in_key: ClassVar[tuple[str, ...]] = (*OwnData.not_in_key, *SHEET_OPTIONS)
    defaults: ClassVar[dict[str, Any]] = {
        "model": {"use": "huggingface", "name": "distilbert/distilbert-base-uncased"},
        "batch_size": 16,
        "eval_sample": 256,
    }

    def annotations(self) -> Annotations:
        return self._read()[0]

    def decoded_training_identity(self, entry: Path, train_envs: list[str]) -> str:
        return _identity(entry, train_envs)

    def write(self, folders: Folders, entry: Path) -> None:
        table, texts = self._read()
        write_texts(entry, texts)
        table.write_index(entry)
        write_contents(entry, map(hashed, texts.tolist()))
        (entry / IDENTITY_FILE).write_text(_identity(entry))

    def load(self, entry: Path, seed: int) -> Data:
        return with_stored_texts(super().load(entry, seed), entry)

    def _read(self) -> tuple[Annotations, np.ndarray]:
        sheet = self._read_files(self.columns)
        at = {sheet.position(name, "columns.text") for name in self.columns.text}
        if taken := [role for role, position in self.columns.positions(sheet).items() if position in at]:
            raise InputError(f"one column cannot be both the text and the {taken[0]}")
        at |= {sheet.position(name, "columns.groups") for name in self.columns.groups or ()}
        # A text that recurs is a copy, and must not be taken for a unit or a split.
        others = [position for position in range(len(sheet.names)) if position not in at]
        rest = replace(sheet, names=[sheet.names[i] for i in others], columns=[sheet.columns[i] for i in others])
        table = self._annotate(rest, self.columns)
        if is_quantity(table.labels) or is_scattered(table.labels):
            raise InputError(f"{self.path}: {regression_refusal(f'the label {self.columns.label!r}', table.labels)}")
        sheet = sheet.take(table.rows)
        if groups := self.columns.groups:
            table = table._replace(attributes=_memberships(sheet, list(dict.fromkeys(groups))))
        return table, texts_in(sheet, self.columns.text)


def texts_in(sheet: Sheet, names: Sequence[str]) -> np.ndarray:
    """Objects of shape (rows, columns). One text of a pair may be empty."""
    columns = [sheet.coded(sheet.position(name, "columns.text")).cells() for name in names]
    texts = np.array(columns, object).T
    if len(empty := np.flatnonzero((texts == "").all(axis=1))):
        more = f", nor have {len(empty) - 1:,} more rows" * (len(empty) > 1)
        raise sheet.error(empty[0], f"this row has no text in {names[0]!r}{more}. Remove such rows")
    return texts


def _memberships(sheet: Sheet, names: Sequence[str]) -> list[str]:
    """Each row's attribute, which lists the groups that it is in."""
    is_member = np.column_stack([_is_member(sheet, name) for name in names])
    if empty := [name for name, column in zip(names, is_member.T, strict=True) if not column.any()]:
        raise InputError(f"{sheet.path}: no row is in the group {empty[0]!r}. Remove it from `columns.groups`")
    combinations, numbers = np.unique(is_member, axis=0, return_inverse=True)
    return Coded([overlapping(list(compress(names, each))) for each in combinations], numbers.ravel()).cells()


def _is_member(sheet: Sheet, name: str) -> np.ndarray:
    column, shares = sheet.coded(sheet.position(name, "columns.groups")), []
    for value in column.values:
        text = "0" if value in MISSING_LABELS else TRUTH_VALUES.get(value.lower(), value.replace(",", "."))
        shares.append(pd.to_numeric(text, errors="coerce"))
        if not 0 <= shares[-1] <= 1:
            problem = f"a column in `columns.groups` holds true, false or a share from 0 to 1, but {name!r} has"
            raise sheet.error(column.rows_with(value)[0], f"{problem} {value!r}. For names of groups, use `group`")
    return (np.array(shares) >= 0.5)[column.codes]


def _identity(entry: Path, environments: list[str] | None = None) -> str:
    """Of these environments, or of all."""
    index, texts = read_index(entry), StoredTexts(entry)
    parts = {name: index.rows[name] for name in environments or index.rows}
    rows = np.concatenate(list(parts.values()))
    content = hashlib.sha256(index.labels[rows].astype("<i8").tobytes())
    if environments is None:
        # Stored predictions name their rows.
        content.update(np.asarray(index.ids, "<i8")[rows].tobytes())
    for start in range(0, len(rows), ROWS_AT_ONCE):
        content.update(hashed(texts[rows[start : start + ROWS_AT_ONCE]].tolist()))
    return digest([content.hexdigest(), index.classes, [(name, len(each)) for name, each in parts.items()]])
