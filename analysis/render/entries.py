"""A cell or a comparison as text, and the grid of such entries that every format prints."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple

from ..stats.paired import MAX_SEEDS, seeds_needed
from ..summary.cells import DEFAULT_SPREAD, SPREADS, Cell, SeedValue, mean_of
from ..summary.comparisons import Comparison, Verdict

EMPTY = "–"
CHANGED_CODE_MARK = "‡"
TEST_INPUTS_MARK = "§"


@dataclass(frozen=True)
class Entry:
    text: str
    bold: bool = False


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
            left=(0, *(position for position, n in enumerate(chosen, 1) if n + 1 in self.left)),
        )


def number(value: float, decimals: int, signed: bool = False) -> str:
    return f"{value:{'+' if signed else ''}z.{decimals}f}"


def interval_text(interval: tuple[float, float] | None, decimals: int, signed: bool = False) -> str:
    return " to ".join(number(end, decimals, signed) for end in interval) if interval else EMPTY


def spread_text(values: Sequence[SeedValue], planned: int, decimals: int, spread: str = DEFAULT_SPREAD) -> str:
    """Such as `72.0 ± 2.3 [4/5]`."""
    return _mean_text(values, SPREADS[spread].of(values), planned, decimals)


def _mean_text(values: Sequence[SeedValue], std: float | None, planned: int, decimals: int) -> str:
    mean = mean_of(values)
    text = EMPTY if mean is None else number(mean, decimals)
    if mean is not None:
        text += " (n=1)" if std is None else f" ± {number(std, decimals)}"
    return text + (f" [{len(values)}/{planned}]" if len(values) < planned else "")


def cell_entry(cell: Cell, verdict: Verdict | None, spread: str = DEFAULT_SPREAD) -> Entry:
    column, decimals = cell.column, cell.row.decimals
    if cell.is_infinite:
        return Entry("infinite")
    if not cell.values and not cell.lacks_seeds:
        return Entry(EMPTY)
    text = _mean_text(cell.values, cell.plus_minus(spread), len(column.runs), decimals)
    text += f" ({interval_text(cell.interval, decimals)})" * bool(cell.interval) + " †" * (verdict == Verdict.WORSE)
    text += _marks(cell) + " [warm-up]" * cell.in_warmup
    if cell.floor is not None and cell.overconfidence is not None:
        text += f" [floor {number(cell.floor, decimals)}, {'over' if cell.overconfidence > 0 else 'under'}]"
    return Entry(text, bold=verdict == Verdict.BETTER)


def short_entry(cell: Cell, spread: str = DEFAULT_SPREAD) -> Entry:
    if not cell.short:
        return Entry(EMPTY)
    return Entry(spread_text(cell.short, len(cell.column.runs), cell.row.decimals, spread) + _marks(cell))


def published_entry(cell: Cell) -> Entry:
    if cell.published is None:
        return Entry(EMPTY)
    text = " ± ".join(number(value, cell.row.decimals) for value in cell.published)
    if cell.mean is None:
        return Entry(text)
    return Entry(f"{text} ({number(cell.mean - cell.published[0], cell.row.decimals, signed=True)})")


def verdict_sentence(comparison: Comparison) -> str:
    difference = comparison.difference
    direction = "higher" if difference.mean > 0 else "lower"
    if comparison.holds:
        return f"{direction} than {comparison.baseline.column.title} ({comparison.verdict}); the difference holds"
    if difference.sd is None:
        return "one paired seed cannot tell; run more" if comparison.is_paired else "one seed cannot tell; run more"
    if difference.p is None:
        return "neither varies over its seeds, so seeds cannot tell"
    if comparison.adjusted_p is None:
        return "not tested"
    if not difference.sd:
        tied = f"{direction} by the same amount in every seed, but the seeds are too few for a test"
        return tied if comparison.is_inconclusive else "identical in every seed"
    finding = "no detectable difference"
    if comparison.is_inconclusive:
        finding = f"{direction} by its own interval, but not once corrected"
    if comparison.has_ensemble:
        # More seeds would make another ensemble, with another difference.
        return finding
    needed = seeds_needed(difference.mean, difference.sd, comparison.family)
    amount = f"about {max(needed, difference.n + 1)}" if needed else f"over {MAX_SEEDS:,}"
    return f"{finding}; {amount} seeds would resolve one of this size"


def _marks(cell: Cell) -> str:
    return f" {CHANGED_CODE_MARK}" * bool(cell.changed_code) + f" {TEST_INPUTS_MARK}" * cell.saw_test_inputs
