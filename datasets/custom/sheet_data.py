"""The options that Table and Manifest share."""

from abc import abstractmethod
from collections.abc import Collection
from pathlib import Path

import numpy as np

from ..core.errors import InputError
from ..core.names import MISSING_LABELS
from ..core.options import Texts
from .columns import Annotations, ColumnNames, annotate
from .divided import DividedData, Division
from .sheet import Sheet
from .split_names import SplitValues
from .unit_columns import with_units

SHEET_OPTIONS = ("columns", "splits", "header", "ignore_split", "not_units", "skip_unlabelled")
"""They reach a run's key through the examples that they select."""


class SheetData(DividedData):
    path: Path
    """A UTF-8 CSV or a parquet file. In a pattern such as ./*.csv, the `*` names each file's environment or split."""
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

    def _annotate(self, sheet: Sheet, columns: ColumnNames, features: Collection[str] = (), **how: bool) -> Annotations:
        """`features` are the columns that the sweep file lists as such. The rest is as for `annotate`."""
        rows = np.arange(len(sheet))
        if self.skip_unlabelled:
            labels = sheet.coded(sheet.position(columns.label, "columns.label"))
            has_label = ~np.isin(labels.values, list(self._missing_labels(labels.values)))
            if not len(rows := rows[has_label[labels.codes]]):
                raise InputError(f"no row of {sheet.path} has a label in the column {columns.label!r}")
            sheet = sheet.take(rows)
        found = annotate(sheet, columns, self.splits, self.ignore_split, **how)
        return with_units(found._replace(rows=rows[found.rows]), self.not_units or (), features, columns.group)
