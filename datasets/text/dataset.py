"""A user's texts, with one row for each example. The cache holds the texts, which each model tokenises for itself."""

import hashlib
import json
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from ..base import Data
from ..core.errors import InputError
from ..core.names import sorted_classes
from ..core.options import Texts, digest, file_digest
from ..loading.copies import write_contents, write_copies
from ..loading.splits import with_inputs
from ..own import IDENTITY_FILE, OwnData
from ..storage.folders import Folders
from ..storage.index import read_index, write_index
from ..tables.files import matching_files, read_files
from ..tables.number_text import is_quantity, is_scattered, regression_refusal
from ..tables.roles import SHEET_OPTIONS, Annotations, ColumnNames, SheetData
from .files import read_sheet, texts_in
from .stored import StoredTexts, write_texts

ROWS_AT_ONCE = 4096


class TextColumns(ColumnNames):
    text: Texts = Field(default=("text",), min_length=1, max_length=2)
    """The column with each example's text, or two columns for pairs of texts."""

    def needed(self) -> dict[str, str]:
        return {role: name for role, name in super().needed().items() if role != "text"}


class Text(SheetData):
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

    def own_files(self) -> list[Path]:
        return matching_files(self.path)

    def identity(self, folders: Folders) -> str:
        # A pattern's files have names that mean something.
        return digest([(str(file), file_digest(file)) for file in matching_files(self.path)])

    def decoded_training_identity(self, entry: Path, train_envs: list[str]) -> str:
        return _identity(entry, train_envs)

    def write(self, folders: Folders, entry: Path) -> None:
        table, texts = self._read()
        write_texts(entry, texts)
        write_index(
            entry,
            sorted_classes(table.labels.values),
            table.labels.cells(),
            table.environments,
            attributes=table.attributes,
            units=table.units,
            official=table.official,
            ids=table.rows.tolist(),
        )
        write_contents(entry, map(_hashed, texts.tolist()))
        write_copies(entry, [_hashed(list(map(_plain, row))) for row in texts.tolist()])
        (entry / IDENTITY_FILE).write_text(_identity(entry))

    def load(self, entry: Path, seed: int) -> Data:
        data = super().load(entry, seed)
        return replace(data, environments=with_inputs(data.environments, StoredTexts(entry)))

    def _read(self) -> tuple[Annotations, np.ndarray]:
        sheet = read_files(self.path, lambda file: read_sheet(file, self.columns.needed(), self.header))
        at = {sheet.position(name, "columns.text") for name in self.columns.text}
        if taken := [role for role, position in self.columns.positions(sheet).items() if position in at]:
            raise InputError(f"one column cannot be both the text and the {taken[0]}")
        # A text that recurs is a copy, and must not be taken for a unit or a split.
        others = [position for position in range(len(sheet.names)) if position not in at]
        rest = replace(sheet, names=[sheet.names[i] for i in others], columns=[sheet.columns[i] for i in others])
        table = self._annotate(rest, self.columns)
        if is_quantity(table.labels) or is_scattered(table.labels):
            raise InputError(f"{self.path}: {regression_refusal(f'the label {self.columns.label!r}', table.labels)}")
        return table, texts_in(sheet.take(table.rows), self.columns.text)


def _plain(text: str) -> str:
    """Texts that differ only in case and spacing are copies."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _hashed(value: object) -> bytes:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:20].encode()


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
        content.update(_hashed(texts[rows[start : start + ROWS_AT_ONCE]].tolist()))
    return digest([content.hexdigest(), index.classes, [(name, len(each)) for name, each in parts.items()]])
