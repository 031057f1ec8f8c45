"""A user's table, with one row for each example. The cache holds its values, which each run encodes for itself."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np

from ..base import Examples, Preprocessed
from ..core.errors import InputError
from ..core.names import MISSING_LABELS, whole_number
from ..core.options import digest
from ..loading.copies import fingerprint, write_contents, write_copies
from ..own import IDENTITY_FILE, OwnData
from ..storage.folders import Folders
from ..storage.index import INPUTS_FILE, inputs_writer, read_index, row_blocks
from .encoding import EncodedRows, Encoding
from .features import MISSING_NUMBERS, Feature, FeatureOptions, Notation, read_features
from .number_text import is_quantity, is_scattered, numbers_among, regression_refusal
from .roles import SHEET_OPTIONS, Annotations, ColumnNames, SheetExamples
from .sheet import column_key

FEATURES_FILE = "features.json"
NOTATION_FILE = "notation.json"


class Table(FeatureOptions, SheetExamples):
    """A CSV, parquet or JSON lines file. Every column that has no other role is a feature."""

    columns: ColumnNames = ColumnNames()
    """What the file calls its label, environment, group, unit and split."""

    not_in_key: ClassVar[tuple[str, ...]] = (*OwnData.not_in_key, *SHEET_OPTIONS, *FeatureOptions.model_fields)
    decoding_version: ClassVar[int] = 3

    def annotations(self) -> Annotations:
        sheet = self._read_files(self.columns)
        label_is_code = self._label_is_code()
        table = self._annotate(sheet, self.columns, (*self.categories, *self.numbers), label_is_code=label_is_code)
        if not label_is_code:
            self._require_classes(table)
        return table

    def decoded_training_identity(self, entry: Path, train_envs: list[str]) -> str:
        return table_identity(entry, train_envs)

    def write(self, folders: Folders, entry: Path) -> None:
        write_table(entry, self.annotations(), self)
        (entry / IDENTITY_FILE).write_text(table_identity(entry))

    def describe_inputs(self, entry: Path) -> str:
        features = stored_features(entry)
        kinds = {
            "numbers": [name for name, categories in features if categories is None],
            "categories": [f"{name} ({len(categories):,})" for name, categories in features if categories],
        }
        return "\n".join(
            f"  {kind} ({len(names):,}): {', '.join(names[:40])}{', ...' * (len(names) > 40)}"
            for kind, names in kinds.items()
            if names
        )

    def fit_preprocessing(self, entry: Path, training: Sequence[Examples]) -> Preprocessed:
        return encode_table(entry, training)

    def _label_is_code(self) -> bool:
        return column_key(self.columns.label) in map(column_key, self.categories)

    def _missing_labels(self, labels: list[str]) -> set[str]:
        if self._label_is_code():
            return super()._missing_labels(labels)
        key = column_key(self.columns.label)
        by_column = self.missing if isinstance(self.missing, dict) else {key: self.missing}
        marks = {whole_number(mark) for name in by_column if column_key(name) == key for mark in by_column[name]}
        others = [label for label in labels if label not in MISSING_LABELS and label not in MISSING_NUMBERS]
        if others and 2 * len(numbers_among(others)) > len(others):
            marks.update(MISSING_NUMBERS)
        return {label for label in labels if whole_number(label) in marks} | super()._missing_labels(labels)

    def _require_classes(self, table: Annotations) -> None:
        """Refuse a label that is a quantity, a mark of a missing value, or nearly a different name in every row."""
        sheet, labels = table.sheet, table.labels
        if gaps := sorted(self._missing_labels(labels.values)):
            raise sheet.error(
                labels.rows_with(gaps[0])[0],
                f"the label {gaps[0]!r} marks a missing value. Leave those rows out with `skip_unlabelled: true`, "
                "or if it is a class, list the column in `categories`.",
            )
        if is_quantity(labels) or is_scattered(labels):
            problem = regression_refusal(f"the label {self.columns.label!r}", labels)
            raise InputError(f"{sheet.path}: {problem} If each value is a class, list the column in `categories`.")


def write_table(entry: Path, table: Annotations, options: FeatureOptions) -> None:
    features, values, notation = read_features(table.sheet, table.other_columns, table.parts, options)
    with inputs_writer(entry, values.dtype, values.shape) as file:
        file.write(values.data)
    (entry / FEATURES_FILE).write_text(json.dumps(features))
    (entry / NOTATION_FILE).write_text(notation.model_dump_json(exclude_defaults=True), "utf-8")
    table.write_index(entry)
    write_contents(entry, fingerprints := list(_fingerprints(features, values)))
    write_copies(entry, fingerprints, values)


def _fingerprints(features: list[Feature], values: np.ndarray) -> Iterator[bytes]:
    """A category counts by its name, since its number depends on which others the file has."""
    hashes = {
        position: np.array([int(digest(category)[:12], 16) for category in categories], float)
        for position, (_, categories) in enumerate(features)
        if categories is not None
    }
    for rows in row_blocks(len(values), values.shape[1]):
        block = values[rows].copy()
        for position, of_category in hashes.items():
            block[:, position] = of_category[block[:, position].astype(int)]
        yield from map(fingerprint, block)


def stored_features(entry: Path) -> list[Feature]:
    return [Feature(*feature) for feature in json.loads((entry / FEATURES_FILE).read_bytes())]


def encode_table(entry: Path, training: Sequence[Examples]) -> Preprocessed:
    features, values = stored_features(entry), np.asarray(training[0].all_inputs)
    encoding = Encoding.fit(features, values, np.concatenate([examples.rows for examples in training]))
    if (path := entry / NOTATION_FILE).exists():
        encoding.notation = Notation.model_validate_json(path.read_bytes())
    return Preprocessed(EncodedRows(encoding, features, values), encoding.model_dump())


def table_identity(entry: Path, environments: list[str] | None = None) -> str:
    """Of these environments, or of all. It does not depend on which categories the other environments have."""
    index, values = read_index(entry), np.load(entry / INPUTS_FILE, mmap_mode="r")
    parts = {name: index.rows[name] for name in environments or index.rows}
    rows = np.concatenate(list(parts.values()))
    content, columns = hashlib.sha256(index.labels[rows].astype("<i8").tobytes()), []
    if environments is None:
        # Stored predictions name their rows.
        content.update(np.asarray(index.ids, "<i8")[rows].tobytes())
    for position, (name, categories) in enumerate(stored_features(entry)):
        column = values[rows, position]
        if categories is not None:
            codes, column = np.unique(column, return_inverse=True)
            categories = [categories[int(code)] for code in codes]
            # A lone `250.0` gives the inputs that `250` would.
            if len(set(plain := list(map(whole_number, categories)))) == len(plain):
                categories = plain
        content.update(column.astype("<f8").tobytes())
        columns.append([column_key(name), categories])
    return digest([content.hexdigest(), columns, index.classes, [(name, len(each)) for name, each in parts.items()]])
