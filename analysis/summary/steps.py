"""The step that each run is scored at, and which data chose it."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from ...trainables.store.records import StoredSpec
from .columns import Column, grouped, unique, without_soups
from .notes import DETAIL, METHOD, Note, naming, note, per_column, span
from .runs import step_metric

MAX_STEPS_LISTED = 5


class StepRule(NamedTuple):
    kind: Literal["swad", "last", "threshold", "best"]
    metric: str | None = None
    every: int | None = None
    """None in a rule's outline, as are the fields below."""
    threshold: tuple[str, str | float] | None = None
    """`above` or `below`, and the value."""
    after: int | None = None
    """The step at which averaging starts."""

    @property
    def outline(self) -> "StepRule":
        return StepRule(self.kind, self.metric)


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


def reads_test(metric: str | None) -> bool:
    """What the test data chose is an oracle's result."""
    return bool(metric and metric.startswith("ood_test/"))


def step_notes(columns: Sequence[Column], at: str | None) -> Iterator[Note]:
    """For a sweep without a protocol. Where its rules differ, the caption has only their outlines."""
    trained = without_soups(columns)
    rules = [(step_rule(spec, at), column) for column in trained if (spec := column.spec)]
    in_full = list(_rules_and_names(rules, short=False))
    in_brief = in_full
    if len(in_full) > 1:
        short = len({column.data for _, column in rules}) == 1
        in_brief = list(_rules_and_names([(rule.outline, column) for rule, column in rules], short))
    for rule, names, members in in_brief:
        yield note("step_rule", METHOD, members, rule=rule, names=names)
    for rule, names, members in in_full:
        if not any((rule, names) == said[:2] for said in in_brief):
            yield note("step_rule_in_full", DETAIL, members, rule=rule, names=names)
    yield from naming("derived", METHOD, (column for column in trained if column.spec and column.spec.parents), columns)
    yield from _steps(trained)
    yield from _penalty_weights(columns)


def _rules_and_names(
    rules: list[tuple[StepRule, Column]], short: bool
) -> Iterator[tuple[StepRule, list[str], list[Column]]]:
    """There are no names if several datasets all have one rule."""
    for rule, members in grouped(rules).items():
        datasets = unique(column.data.dataset for column in members)
        others = {column.data.dataset for other, column in rules if other != rule}
        # A dataset's name stands for its columns only if they all have this rule.
        if others.isdisjoint(datasets):
            yield rule, datasets if others or len(datasets) == 1 else [], members
        else:
            yield rule, [column.title if short else column.name for column in members], members


class Steps(NamedTuple):
    values: tuple[float, ...]
    is_span: bool
    """Otherwise `values` has each seed's."""


def _steps(columns: Sequence[Column]) -> list[Note]:
    def steps_of(column: Column) -> Steps | None:
        steps = [run.step for run in column.usable if run.step is not None]
        if len(set(steps)) > 1 and len(steps) <= MAX_STEPS_LISTED:
            return Steps(tuple(steps), is_span=False)
        return Steps(span(steps), is_span=True) if steps else None

    found = [(column, steps_of(column)) for column in columns if column.usable]
    if len({steps for _, steps in found}) == 1 and found[0][1]:
        return [note("same_steps", DETAIL, steps=found[0][1])]
    return per_column("steps", DETAIL, found)


def _penalty_weights(columns: Sequence[Column]) -> list[Note]:
    found = [
        (column, sorted(weights))
        for column in columns
        if (weights := {run.penalty_weight for run in column.usable if run.penalty_weight is not None})
    ]
    by_title = {column.title: weights for column, weights in found}
    # Datasets need no mention if each method has the same weight on all of them.
    if found and all(by_title[column.title] == weights for column, weights in found):
        return [note("same_penalty_weights", DETAIL, [column for column, _ in found], each=list(by_title.items()))]
    return per_column("penalty_weights", DETAIL, found)
