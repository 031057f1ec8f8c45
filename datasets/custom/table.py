"""A user's table, with one row for each example."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from ..base import Examples, Preprocessed
from ..core.errors import InputError
from ..core.names import MISSING_LABELS, whole_number
from ..core.options import digest, file_digest
from ..storage.folders import Folders
from .columns import Annotations, ColumnNames
from .features import MISSING_NUMBERS, FeatureOptions
from .own import IDENTITY_FILE, OwnData
from .quantities import is_quantity, is_scattered, numbers_among, regression_refusal
from .sheet import column_key
from .sheet_data import SHEET_OPTIONS, SheetData
from .sheet_files import matching_files, read_file, read_files
from .table_entry import encode_table, stored_features, table_identity, write_table


class Table(FeatureOptions, SheetData):
    """A CSV or parquet file. Every column that has no other role is a feature."""

    columns: ColumnNames = ColumnNames()
    """What the file calls its label, environment, group, unit and split."""

    not_in_key: ClassVar[tuple[str, ...]] = (*OwnData.not_in_key, *SHEET_OPTIONS, *FeatureOptions.model_fields)
    cache_salt: ClassVar[str] = "shiftsweep.datasets.table"
    decoding_version: ClassVar[int] = 3

    def annotations(self) -> Annotations:
        sheet = read_files(self.path, lambda file: read_file(file, self.columns.needed(), self.header))
        label_is_code = self._label_is_code()
        table = self._annotate(sheet, self.columns, (*self.categories, *self.numbers), label_is_code=label_is_code)
        if not label_is_code:
            self._require_classes(table)
        return table

    def own_files(self) -> list[Path]:
        return matching_files(self.path)

    def identity(self, folders: Folders) -> str:
        # A pattern's files have names that mean something.
        return digest([(str(file), file_digest(file)) for file in matching_files(self.path)])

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
