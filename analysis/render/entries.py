"""A cell or a comparison as text, and the grid of such entries that every format prints."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from ..stats.paired import MAX_SEEDS, seeds_needed
from ..summary.cells import DEFAULT_SPREAD, SPREADS, Cell, SeedValue, mean_of
from ..summary.comparisons import Comparison, Verdict

EMPTY = "–"
CHANGED_CODE_MARK = "‡"
TEST_INPUTS_MARK = "§"
WARMUP_MARK = "[warm-up]"
VERDICT_MARKS = {Verdict.BETTER: "▲", Verdict.WORSE: "▼"}


@dataclass(frozen=True)
class Entry:
    text: str
    bold: bool = False
    """It is the best mean."""
    marks: tuple[str, ...] = ()
    """Those with which the text ends."""
    cell: Cell | None = field(default=None, compare=False)
    """That of which it is the mean, by which the report ranks and sorts."""

    @property
    def value(self) -> str:
        return self.text.removesuffix("".join(f" {mark}" for mark in self.marks))


class Heading(NamedTuple):
    group: str
    """Printed above the title, once for neighbouring columns that share it. May be empty."""
    title: str


@dataclass(frozen=True)
class Grid:
    headings: Sequence[Heading]
    """For each column after the first."""
    rows: Sequence[tuple[str, Sequence[Entry]]]
    """A title, and an entry under each heading."""
    corner: str = ""
    left: tuple[int, ...] = (0,)
    """The columns that are aligned left. The rows' titles are column 0."""
    splits: frozenset[str] = frozenset()
    """Those that it shows."""
    title: str = ""
    """Says all that the corner and the groups say, for a format that prints it in their place."""
    is_breakdown: bool = False
    """Another grid has its averages."""

    @property
    def group_spans(self) -> list[tuple[str, int]]:
        """Each group, with the number of columns under it."""
        return [(group, len(list(members))) for group, members in groupby(heading.group for heading in self.headings)]

    def in_parts(self, widths: Sequence[float], room: float) -> list["Grid"]:
        """Grids whose columns fit the room, broken between groups where possible. Each repeats the rows' titles."""
        parts: list[list[int]] = [[]]
        for _, members in groupby(range(len(widths)), key=lambda n: self.headings[n].group):
            group = list(members)
            for piece in [group] if sum(widths[n] for n in group) <= room else [[n] for n in group]:
                if parts[-1] and sum(widths[n] for n in parts[-1] + piece) > room:
                    parts.append([])
                parts[-1] += piece
        return [self._with_columns(chosen) for chosen in parts]

    def _with_columns(self, chosen: list[int]) -> "Grid":
        return replace(
            self,
            headings=[self.headings[n] for n in chosen],
            rows=[(title, [entries[n] for n in chosen]) for title, entries in self.rows],
        )


def number(value: float, decimals: int, signed: bool = False) -> str:
    return f"{value:{'+' if signed else ''}z.{decimals}f}"


def interval_text(interval: tuple[float, float] | None, decimals: int, signed: bool = False) -> str:
    return " to ".join(number(end, decimals, signed) for end in interval) if interval else EMPTY


def spread_text(values: Sequence[SeedValue], planned: int, decimals: int, spread: str = DEFAULT_SPREAD) -> str:
    """Such as `72.0 ± 2.3 [4/5]`."""
    return " ".join([_mean_text(values, SPREADS[spread].of(values), decimals), *_seeds_mark(values, planned)])


def _mean_text(values: Sequence[SeedValue], std: float | None, decimals: int) -> str:
    if (mean := mean_of(values)) is None:
        return EMPTY
    return number(mean, decimals) + (" (n=1)" if std is None else f" ± {number(std, decimals)}")


def _seeds_mark(values: Sequence[SeedValue], planned: int) -> list[str]:
    return [f"[{len(values)}/{planned}]"] * (len(values) < planned)


def _marked(value: str, marks: list[str], bold: bool = False) -> Entry:
    return Entry(" ".join([value, *marks]), bold, tuple(marks))


def cell_entry(cell: Cell, verdict: Verdict | None, spread: str = DEFAULT_SPREAD, is_best: bool = False) -> Entry:
    decimals = cell.row.decimals
    if cell.is_infinite:
        return Entry("infinite", cell=cell)
    if not cell.values and not cell.lacks_seeds:
        return Entry(EMPTY, cell=cell)
    marks = [VERDICT_MARKS[verdict]] if verdict else []
    marks += [*_seeds_mark(cell.values, len(cell.column.runs)), *_marks(cell), *[WARMUP_MARK] * cell.in_warmup]
    if cell.interval:
        marks.insert(0, f"({interval_text(cell.interval, decimals)})")
    if cell.floor is not None and cell.overconfidence is not None:
        marks.append(f"[floor {number(cell.floor, decimals)}, {'over' if cell.overconfidence > 0 else 'under'}]")
    return replace(_marked(_mean_text(cell.values, cell.plus_minus(spread), decimals), marks, is_best), cell=cell)


def short_entry(cell: Cell, spread: str = DEFAULT_SPREAD) -> Entry:
    if not cell.short:
        return Entry(EMPTY)
    value = _mean_text(cell.short, SPREADS[spread].of(cell.short), cell.row.decimals)
    return _marked(value, [*_seeds_mark(cell.short, len(cell.column.runs)), *_marks(cell)])


def published_entry(cell: Cell) -> Entry:
    return Entry(" ± ".join(number(value, cell.row.decimals) for value in cell.published or ()) or EMPTY)


def verdict_sentence(comparison: Comparison) -> str:
    difference = comparison.difference
    direction = "higher" if difference.mean > 0 else "lower"
    if comparison.is_significant:
        return f"significantly {direction} ({comparison.verdict})"
    if difference.sd is None:
        return "not tested: one seed"
    if difference.p is None:
        return "not tested: neither varies over its seeds"
    if comparison.adjusted_p is None:
        return "not tested: descriptive" if comparison.is_descriptive else "not tested"
    if not difference.sd:
        tied = f"not significant: {direction} by the same amount in every seed, but the seeds are too few"
        return tied if comparison.is_inconclusive else "identical in every seed"
    finding = "not significant" + " after correction" * comparison.is_inconclusive
    if comparison.has_ensemble:
        # More seeds would make another ensemble, with another difference.
        return finding
    needed = seeds_needed(difference.mean, difference.sd, comparison.family)
    amount = f"about {max(needed, difference.n + 1)}" if needed else f"over {MAX_SEEDS:,}"
    return f"{finding}; this size needs {amount} seeds"


def _marks(cell: Cell) -> list[str]:
    return [CHANGED_CODE_MARK] * bool(cell.changed_code) + [TEST_INPUTS_MARK] * cell.saw_test_inputs
