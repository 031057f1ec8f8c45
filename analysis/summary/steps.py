"""The step that each run is scored at, and which data chose it."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ...trainables.store.records import StoredSpec
from .columns import Column, grouped, short_names, without_soups
from .notes import DETAIL, METHOD, Note, naming, note, per_column
from .runs import step_metric


class StepRule(NamedTuple):
    kind: Literal["swad", "last", "threshold", "best"]
    metric: str | None = None
    every: int | None = None
    threshold: tuple[str, str | float] | None = None
    """`above` or `below`, and the value."""
    after: int | None = None
    """The step at which averaging starts."""


def step_rule(spec: StoredSpec, at: str | None) -> StepRule:
    if spec.uses_swad:
        return StepRule("swad")
    if not (metric := step_metric(spec, at)):
        return StepRule("last")
    after = average.start_step if (average := spec.average) else None
    if stop := spec.stop:
        threshold = "below" if stop.above is None else "above", at or stop.threshold
        return StepRule("threshold", metric, stop.every, threshold, after)
    return StepRule("best", metric, spec.eval_every, after=after)


def step_notes(columns: Sequence[Column], at: str | None) -> Iterator[Note]:
    """For a sweep without a protocol."""
    shown = [column for column in without_soups(columns) if column.spec]
    trained = [column for column in shown if not column.is_zero_shot]
    by_rule = grouped((step_rule(column.spec, at), column) for column in trained if column.spec)
    for rule, members in by_rule.items():
        names = short_names(members, shown) if len(members) < len(shown) else []
        yield note("step_rule", METHOD, members, rule=rule, names=names)
    derived = [column for column in trained if column.spec and column.spec.parents and not column.spec.adapter]
    yield from naming("derived", METHOD, derived, columns)
    yield from _penalty_weights(columns)


def _penalty_weights(columns: Sequence[Column]) -> list[Note]:
    """Only a warm-up makes the weight at the scored step another than the one that was set."""
    found = [
        (column, sorted(weights))
        for column in columns
        if column.spec and column.spec.warmup_steps and not column.selection.trials
        if (weights := {run.penalty_weight for run in column.usable if run.penalty_weight is not None})
    ]
    by_title = {column.title: weights for column, weights in found}
    # Datasets need no mention if each method has the same weight on all of them.
    if found and all(by_title[column.title] == weights for column, weights in found):
        return [note("same_penalty_weights", DETAIL, [column for column, _ in found], each=list(by_title.items()))]
    return per_column("penalty_weights", DETAIL, found)
