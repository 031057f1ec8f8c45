"""The datasets, columns and environments whose errors and classes a report shows."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from ..summary.columns import Column, without_added
from ..summary.logits import has_logits
from ..summary.runs import ScoredRun
from ..summary.summarize import Summary
from .figure_choice import MAX_ENVIRONMENTS, FigureChoice


def runs_with_logits(summary: Summary, column: Column) -> list[ScoredRun]:
    return [run for run in column.usable if run.classes and has_logits(summary.results, run)]


def chosen_data(summary: Summary, choice: FigureChoice) -> list[tuple[str, list[Column]]]:
    """Each dataset or held-out environment that has logits, with its columns. The baseline comes first."""
    chosen = []
    for title, columns in choice.data(
        [each for each in without_added(summary.columns) if runs_with_logits(summary, each)]
    ):
        if not choice.everything and len(leading := FigureChoice().lines(summary, columns)[0]) < len(columns):
            choice.omit(f"Besides the baseline, the {len(leading) - 1} columns that lead on OOD-Test are shown.")
            columns = leading
        chosen.append((title, sorted(columns, key=lambda each: summary.baseline not in (each.method, each.title))))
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
