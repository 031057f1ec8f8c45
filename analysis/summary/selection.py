"""Choosing among an algorithm's settings."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from ...trainables.metrics import Metrics, as_minimized, find, lookup, parse_metric
from ...trainables.store.files import ResultsError
from ...trainables.store.results import Results
from .columns import Column, DataKey, Selection
from .runs import RunState, step_metric
from .scoring import Scorer


def select(results: Results, columns: Sequence[Column], metric: str, at: str | None, metrics: Metrics) -> list[Column]:
    """For each dataset and algorithm, the setting whose mean over seeds is best. The first wins a tie.

    A column's own `select` takes the place of `metric`.
    """
    groups: dict[tuple[DataKey, str], list[Column]] = defaultdict(list)
    for column in columns:
        groups[column.data, column.algorithm].append(column)
    # With the default estimator, so that `--ece` changes the values shown and never which setting is shown.
    scorer = Scorer(results)
    return [_best(group, metric, at, scorer, metrics) if len(group) > 1 else group[0] for group in groups.values()]


def _best(settings: list[Column], metric: str, at: str | None, scorer: Scorer, metrics: Metrics) -> Column:
    metric = settings[0].select or metric
    best = min(settings, key=lambda column: (_seeds_lost(column), _mean_loss(column, metric, scorer, metrics)))
    step_metrics = {step_metric(spec, at) or "" for column in settings if (spec := column.spec)}
    selection = Selection(
        metric=metric,
        among=len(settings),
        provisional=not all(run.is_finished for column in settings for run in column.runs),
        saw_test=any(name.startswith("ood_test/") for name in step_metrics),
        counted_seeds=len(set(map(_seeds_lost, settings))) > 1,
    )
    return replace(best, selection=selection)


def _mean_loss(column: Column, metric: str, scorer: Scorer, metrics: Metrics) -> float:
    """The metric's mean over the scored runs, turned so that lower is better."""
    runs = [scorer.scores(run, [parse_metric(metric).metric]) for run in column.scored]
    try:
        return fmean([as_minimized(metric, lookup(run.scores, metric, metrics), metrics) for run in runs] or [0])
    except KeyError:
        cause = "no such metric"
        if any(run.lacks_logits for run in runs):
            cause = "runs with neither that metric nor saved logits"
        elif any(find(run.scores, f"{metric.rpartition('/')[0]}/acc") is not None for run in runs):
            cause += ", or it is undefined there, as AUROC is on one class"
        raise ResultsError(f"cannot select on {metric}: {column.data_title} has {cause}") from None


def _seeds_lost(column: Column) -> tuple[bool, bool, int, int]:
    """Ranks before the metric does, since a mean over only the surviving seeds flatters a setting."""
    diverged = any(run.state == RunState.DIVERGED for run in column.runs)
    return not column.scored, diverged, -len(column.usable), -len(column.scored)
