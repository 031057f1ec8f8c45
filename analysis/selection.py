"""Choosing among an algorithm's settings."""

from dataclasses import replace
from statistics import fmean

from ..trainables.metrics import lookup, loss_of
from ..trainables.records import ResultsError
from .columns import Column


def select(columns: list[Column], metric: str) -> list[Column]:
    """For each dataset and algorithm, the setting whose mean over seeds is best. The first wins a tie."""
    groups: dict[tuple[object, ...], list[Column]] = {}
    for column in columns:
        groups.setdefault((column.data, column.algorithm), []).append(column)
    return [_best(group, metric) if len(group) > 1 else group[0] for group in groups.values()]


def _best(settings: list[Column], metric: str) -> Column:
    def rank(column: Column) -> tuple[bool, int, float]:
        try:
            losses = [loss_of(metric, lookup(run.scores, metric)) for run in column.usable]
        except KeyError:
            raise ResultsError(f"cannot select on {metric}: {column.data_title} has no such metric") from None
        # A mean over the seeds that survived flatters a setting, so a setting that lost any ranks last.
        diverged = any(run.state == "diverged" for run in column.runs)
        return diverged, -len(losses), fmean(losses) if losses else 0.0

    unfinished = any(run.record is None for column in settings for run in column.runs)
    return replace(min(settings, key=rank), among=len(settings), provisional=unfinished)
