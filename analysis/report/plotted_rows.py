"""The rows that the figures over steps and over settings draw."""

from collections.abc import Sequence
from dataclasses import replace

from ...trainables.metrics import SPLITS
from ..summary.columns import Column
from ..summary.rows import Reduction, Row, environments_of
from ..summary.summarize import Summary


def plotted_rows(summary: Summary, columns: Sequence[Column]) -> list[Row]:
    """On each held-out split, OOD-Test first: accuracy, ECE, and whatever else the table shows of a whole split."""
    shown = [cell.row for cell in summary.cells if cell.column.data == columns[0].data]
    # Curves do not record them.
    shown = [row for row in shown if row.metric not in summary.scorer.decisions.metrics]
    whole = [row for row in shown if row.environments is None and row.reduction != Reduction.SPREAD]
    rows = [Row("ood_test", "acc"), *(row for row in whole if not row.estimator), Row("ood_test", "ece")]
    if summary.launch.is_imported:
        rows = [row for row in rows if row.metric == "acc"]
    splits = [split for split in reversed(SPLITS) if split != "id_train"]
    # Before any run has finished, only the curves say which splits there are.
    splits = [split for split in splits if environments_of(columns, split)] or splits
    return list(dict.fromkeys(replace(row, split=split) for row in rows for split in splits))
