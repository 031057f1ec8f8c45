"""A cell as text: its mean, its spread and its marks."""

from collections.abc import Sequence

from ..summary.cells import DEFAULT_SPREAD, SPREADS, Cell, SeedValue, mean_of
from ..summary.comparisons import Verdict
from .grid import Entry

EMPTY = "–"
CHANGED_CODE_MARK = "‡"
TEST_INPUTS_MARK = "§"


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


def lacks_seeds(cell: Cell) -> bool:
    """Whether it is marked [k/n]. If no seed was lost, `[0/n]` would mislead: the runs do not have this score."""
    column = cell.column
    if cell.is_infinite or (column.ensemble and not cell.values):
        return False
    has_no_such_score = not cell.values and len(column.usable) == len(column.runs) and not column.is_average
    return len(cell.values) < len(column.runs) and not has_no_such_score


def cell_entry(cell: Cell, verdict: Verdict | None) -> Entry:
    column, decimals = cell.column, cell.row.decimals
    if cell.is_infinite:
        return Entry("infinite")
    if not cell.values and not lacks_seeds(cell):
        return Entry(EMPTY)
    text = _mean_text(cell.values, cell.plus_minus, len(column.runs), decimals)
    text += f" ({interval_text(cell.interval, decimals)})" * bool(cell.interval) + " †" * (verdict == Verdict.WORSE)
    text += _marks(cell) + " [warm-up]" * cell.in_warmup
    if cell.floor is not None and cell.overconfidence is not None:
        text += f" [floor {number(cell.floor, decimals)}, {'over' if cell.overconfidence > 0 else 'under'}]"
    return Entry(text, bold=verdict == Verdict.BETTER)


def short_entry(cell: Cell) -> Entry:
    if not cell.short:
        return Entry(EMPTY)
    return Entry(spread_text(cell.short, len(cell.column.runs), cell.row.decimals, cell.spread) + _marks(cell))


def published_entry(cell: Cell) -> Entry:
    if cell.published is None:
        return Entry(EMPTY)
    text = " ± ".join(number(value, cell.row.decimals) for value in cell.published)
    if cell.mean is None:
        return Entry(text)
    return Entry(f"{text} ({number(cell.mean - cell.published[0], cell.row.decimals, signed=True)})")


def _marks(cell: Cell) -> str:
    return f" {CHANGED_CODE_MARK}" * bool(cell.changed_code) + f" {TEST_INPUTS_MARK}" * cell.saw_test_inputs
