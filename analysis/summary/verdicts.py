"""What the tests found: for each dataset and measure, who beats the baseline, by how much, and what is ruled out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from .columns import grouped, unique
from .comparisons import Comparison, question_of
from .notes import RESULT, Note, note


class Outcome(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    NOT_SIGNIFICANT = "not significant"
    TIED = "tied"
    """Every seed gives the same difference, and they are too few for the sign test."""
    FIXED = "fixed"
    """Neither side varies over its seeds, so there is no test."""
    ONE_SEED = "one seed"


class Gap(NamedTuple):
    """One method less the baseline."""

    method: str
    baseline: str
    place: str | None
    """Its environment or kind of shift, where the verdict is on several."""
    outcome: Outcome
    mean: float
    interval: tuple[float, float] | None


def outcome_of(comparison: Comparison) -> Outcome:
    difference = comparison.difference
    if verdict := comparison.verdict:
        return Outcome(verdict)
    if difference.p is None:
        return Outcome.ONE_SEED if difference.sd is None else Outcome.FIXED
    return Outcome.NOT_SIGNIFICANT if difference.interval else Outcome.TIED


def verdict_notes(comparisons: Sequence[Comparison]) -> Iterator[Note]:
    """Where a measure has an average over datasets, that speaks for them."""
    asked = [
        each
        for each in comparisons
        if not each.is_descriptive and (each.adjusted_p is not None or each.difference.p is None)
    ]
    if asked and all(outcome_of(each) == Outcome.ONE_SEED for each in asked):
        yield note("one_seed", RESULT)
        return
    overall = {(each.cell.row, each.cell.column.title) for each in asked if each.cell.column.spans_datasets}
    has_datasets = len({each.cell.column.data.dataset for each in asked}) > 1
    questions = grouped(
        (question_of(each.cell), each)
        for each in asked
        if each.cell.column.spans_datasets or (each.cell.row, each.cell.column.title) not in overall
    )
    for members in questions.values():
        column, row = members[0].cell.column, members[0].cell.row
        has_places = len(set(map(_place, members))) > 1
        sign = {"higher": 1, "lower": -1}.get(row.definition.better, 0)
        gaps = [
            Gap(
                each.cell.column.title,
                each.baseline.column.title,
                _place(each) if has_places else None,
                outcome_of(each),
                each.difference.mean,
                each.difference.interval,
            )
            for each in members
        ]
        yield note(
            "verdict",
            RESULT,
            [each.cell.column for each in members],
            dataset=column.data.dataset if has_datasets and not column.spans_datasets else None,
            held_out=None if has_places or column.is_average else column.held_out,
            is_average=column.is_average and not has_places,
            measure=(replace(row, scope=None, sizes=None) if has_places and row.environments else row).title,
            percent=row.definition.percent,
            decimals=row.decimals,
            sign=sign,
            gaps=sorted(gaps, key=lambda gap: -sign * gap.mean),
            ruled_out=_ruled_out(gaps, sign),
        )


def _place(comparison: Comparison) -> str | None:
    column, row = comparison.cell.column, comparison.cell.row
    return ", ".join(unique(filter(None, [column.held_out, row.scope if row.environments else None]))) or None


def _ruled_out(gaps: Sequence[Gap], sign: int) -> float | None:
    """Where no method is significantly better: the improvement that none of those tested exceeds.

    It needs no correction: it is wrong only if the interval of the method that is truly the best of them misses.
    """
    ends = [sign * end for gap in gaps if gap.outcome == Outcome.NOT_SIGNIFICANT for end in gap.interval or ()]
    return max(ends) if ends and sign and all(gap.outcome != Outcome.BETTER for gap in gaps) else None
