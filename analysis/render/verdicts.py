"""The verdict on one dataset and measure, in sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..summary.verdicts import Gap, Outcome
from .entries import number
from .phrases import counted

MAX_NAMED = 3
"""Of more methods than this with one outcome, only the first is given with its size."""
WITHOUT_INTERVAL = {
    Outcome.TIED: " in every seed, not significant",
    Outcome.FIXED: ", not tested, since neither varies over seeds",
    Outcome.ONE_SEED: ", not tested, with one seed",
}


def verdict(
    dataset: str | None,
    held_out: str | None,
    is_average: bool,
    measure: str,
    percent: bool,
    decimals: int,
    sign: int,
    gaps: Sequence[Gap],
    ruled_out: float | None,
) -> str:
    """`gaps` are in order, the best first. `sign` is 1 if higher is better, and -1 if lower is."""
    data = " → ".join(filter(None, [dataset, held_out]))
    subject = f"{data}, " * bool(data) + ("average " if data else "Average ") * is_average + measure
    sentences = _Sentences(gaps, " points" * percent, decimals).all(ruled_out)
    return f"{subject}{' (lower is better)' * (sign < 0)}: {' '.join(sentences)}"


@dataclass
class _Sentences:
    gaps: Sequence[Gap]
    unit: str
    decimals: int
    has_baseline: bool = False
    has_unit: bool = False
    has_interval: bool = False
    """These are said once."""

    def all(self, ruled_out: float | None) -> Iterator[str]:
        better, worse, unsure = map(self._with, (Outcome.BETTER, Outcome.WORSE, Outcome.NOT_SIGNIFICANT))
        if better:
            yield from self._significant(better, "beats", "does", "do")
        if len(unsure) <= self._most_named:
            for gap in unsure:
                yield f"{self._signed(gap)}, not significant{' after correction' * _excludes_zero(gap)}."
        elif better:
            yield f"{self._count(unsure)} show no significant difference."
        else:
            best, among = unsure[0], self._count(unsure + worse)
            subject = f"In {among}, no method" if best.place else f"None of {among}"
            yield f"{subject} is significantly better than {self._baseline()}."
            yield f"The best is {_name(best)}: {self._size(best)}{' before correction' * _excludes_zero(best)}."
        if ruled_out is not None:
            size = f" of more than {self._numbers([ruled_out])[0]}{self.unit}" * (ruled_out > 0)
            has_untested = any(gap.outcome in WITHOUT_INTERVAL for gap in self.gaps)
            are_named = 1 < len(unsure) <= self._most_named
            whose = f" for {self._those(unsure)}" if has_untested else " for each" * (are_named and not better)
            yield f"An improvement{size} is ruled out{whose}."
        if worse:
            yield from self._significant(worse[::-1], "is worse than", "is", "are")
        for outcome, why in WITHOUT_INTERVAL.items():
            if len(gaps := self._with(outcome)) <= MAX_NAMED:
                yield from (f"{self._signed(gap)}{why}." for gap in gaps)
            else:
                yield f"{self._signed(gaps[0])}{why}, and likewise {len(gaps) - 1} more."

    @property
    def _most_named(self) -> int:
        # With several baselines, each clause must name two methods.
        return MAX_NAMED if len({gap.baseline for gap in self.gaps}) == 1 else 1

    def _with(self, outcome: Outcome) -> list[Gap]:
        return [gap for gap in self.gaps if gap.outcome == outcome]

    def _those(self, gaps: list[Gap]) -> str:
        return _name(gaps[0]) if len(gaps) == 1 else "those"

    def _count(self, gaps: list[Gap]) -> str:
        return counted(len(gaps), "comparison" if any(gap.place for gap in gaps) else "method")

    def _baseline(self) -> str:
        first, *others = {gap.baseline for gap in self.gaps}
        self.has_baseline = not others
        return "its baseline" if others else first

    def _significant(self, gaps: list[Gap], verb: str, one: str, several: str) -> Iterator[str]:
        first, *others = gaps
        self._baseline()
        place = f" on {first.place}" * bool(first.place)
        yield f"{first.method} {verb} {first.baseline}{place} by {self._size(first, signed=False)}."
        if len(gaps) <= self._most_named:
            yield from (f"So {one} {_name(gap)}, by {self._size(gap, signed=False)}." for gap in others)
        elif self.has_baseline and not first.place:
            yield f"So {several} {len(others)} more."
        else:
            yield f"That is the largest of {len(gaps)} significant differences in this direction."

    def _signed(self, gap: Gap) -> str:
        lead = f"{_name(gap)}:" if self.has_baseline else f"{_name(gap)} minus {gap.baseline} is"
        self._baseline()
        return f"{lead} {self._size(gap)}"

    def _size(self, gap: Gap, signed: bool = True) -> str:
        values = [gap.mean, *(gap.interval or ())]
        if not signed and gap.mean < 0:
            values = [-values[0], *(-end for end in values[:0:-1])]
        mean, *ends = self._numbers(values, signed)
        text = mean + self.unit * (not self.has_unit)
        if ends:
            text += f" ({'95% interval ' * (not self.has_interval)}{' to '.join(ends)})"
        self.has_unit, self.has_interval = True, self.has_interval or bool(ends)
        return text

    def _numbers(self, values: list[float], signed: bool = False) -> list[str]:
        """With one more digit if any would read as zero."""
        decimals = self.decimals + any(abs(value) > 1e-9 and not round(value, self.decimals) for value in values)
        return [number(value, decimals, signed).replace("-", "−") for value in values]


def _name(gap: Gap) -> str:
    return gap.method + f" on {gap.place}" * bool(gap.place)


def _excludes_zero(gap: Gap) -> bool:
    """An interval is not corrected, so it may do so where the test finds nothing."""
    return bool(gap.interval and gap.interval[0] * gap.interval[1] > 0)
