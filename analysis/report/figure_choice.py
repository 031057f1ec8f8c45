"""Which datasets, columns, environments and rows the report's sections show.

Hundreds of figures take minutes to draw, and thirty lines in one cannot be told apart.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import TypeVar

import numpy as np

from ...trainables.metrics import SPLITS
from ..summary.columns import Column, by_data, without_added
from ..summary.rows import SPLIT_TITLES, Reduction, Row, environments_of
from ..summary.runs import ScoredRun, has_logits
from ..summary.summarize import Summary
from .ranking import COLOURS, LINES_AMONG_MANY, Palette, best_first

MAX_FIGURES = 8
MAX_ENVIRONMENTS = 6
MAX_METHODS_BY_EXAMPLE = 3
MAX_DATA_IN_FULL = 2
"""With more datasets or held-out environments, validation environments are left out."""
T = TypeVar("T")


@dataclass
class FigureChoice:
    """For one section of the report."""

    everything: bool = False
    omissions: list[str] = field(default_factory=list)
    """A sentence for each kind of figure that was left out."""

    def omit(self, sentence: str) -> None:
        if sentence not in self.omissions:
            self.omissions.append(sentence)

    def first(self, items: Sequence[T], noun: str) -> Sequence[T]:
        if self.everything or len(items) <= MAX_FIGURES:
            return items
        self.omit(f"Only the first {MAX_FIGURES} of {len(items):,} {noun} are drawn.")
        return items[:MAX_FIGURES]

    def data(self, columns: Sequence[Column]) -> Sequence[tuple[str, list[Column]]]:
        return self.first(list(by_data(columns)), "datasets and held-out environments")

    def environments(self, errors: dict[str, float]) -> list[str]:
        """From each one's calibration error."""
        if self.everything or len(errors) <= MAX_ENVIRONMENTS:
            return list(errors)
        self.omit(
            f"Of a split's many environments, {MAX_ENVIRONMENTS} are drawn, evenly spaced in rank "
            "from the worst calibrated to the best."
        )
        ranked = sorted(errors, key=errors.__getitem__, reverse=True)
        return [ranked[round(rank)] for rank in np.linspace(0, len(ranked) - 1, MAX_ENVIRONMENTS)]

    def lines(self, summary: Summary, columns: list[Column]) -> list[list[Column]]:
        """The columns of each figure. With more columns than colours, each has the baseline and a few others."""
        if len(columns) <= len(COLOURS):
            return [columns]
        baseline = next((column for column in columns if summary.baseline in (column.method, column.title)), columns[0])
        order = Palette(summary).titles
        others = sorted((each for each in columns if each is not baseline), key=lambda each: order.index(each.title))
        step = LINES_AMONG_MANY - 1
        if not self.everything:
            self.omit(f"Only the baseline and the {step} leading methods are drawn.")
            others = others[:step]
        return [[baseline, *others[start : start + step]] for start in range(0, len(others), step)]


def environment_title(column: Column, split: str, env: str) -> str:
    """Such as `PACS: OOD-Test sketch`, or `PACS → sketch: ID-Valid photo`."""
    data = column.data.dataset if split == "ood_test" and env == column.held_out else column.data_title
    return f"{data}: {SPLIT_TITLES[split]} {env}"


def runs_with_logits(summary: Summary, column: Column) -> list[ScoredRun]:
    return [run for run in column.usable if run.classes and has_logits(summary.results, run)]


def chosen_data(summary: Summary, choice: FigureChoice) -> list[tuple[str, list[Column]]]:
    """Each dataset or held-out environment that has logits, with its columns. The baseline comes first."""
    chosen, order = [], best_first(summary)
    for title, columns in choice.data(
        [each for each in without_added(summary.columns) if runs_with_logits(summary, each)]
    ):
        ordered = sorted(
            columns, key=lambda each: (summary.baseline not in (each.method, each.title), order.index(each.title))
        )
        if not choice.everything and len(ordered) > MAX_METHODS_BY_EXAMPLE:
            choice.omit(f"Only the baseline and the {MAX_METHODS_BY_EXAMPLE - 1} leading methods are shown.")
            ordered = ordered[:MAX_METHODS_BY_EXAMPLE]
        chosen.append((title, ordered))
    return chosen


def chosen_environments(columns: Sequence[Column], split: str, choice: FigureChoice) -> list[str]:
    accuracies = defaultdict(list)
    for run in (run for column in columns for run in column.usable):
        for env, values in run.scores.get(split, {}).items():
            accuracies[env].append(values["acc"])
    if choice.everything or len(accuracies) <= MAX_ENVIRONMENTS:
        return list(accuracies)
    choice.omit(f"Of a split's many environments, the {MAX_ENVIRONMENTS} with the lowest accuracy are shown.")
    return sorted(accuracies, key=lambda env: fmean(accuracies[env]))[:MAX_ENVIRONMENTS]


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
