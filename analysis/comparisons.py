"""Each cell against the baseline's, paired by seed and corrected over the whole table."""

from dataclasses import dataclass

from .cells import Cell
from .columns import Column
from .paired import ALPHA, MOST_SEEDS, Difference, holm, paired_difference, seeds_needed


@dataclass
class Comparison:
    cell: Cell
    baseline: Cell
    by_seed: dict[int, float]
    difference: Difference
    adjusted_p: float | None = None
    family: int = 0

    @property
    def holds(self) -> bool:
        return self.adjusted_p is not None and self.adjusted_p < ALPHA

    @property
    def sentence(self) -> str:
        difference = self.difference
        if self.holds:
            direction = "higher" if difference.mean > 0 else "lower"
            return f"{direction} than {self.baseline.column.title} ({self.cell.verdict}); the difference holds"
        if difference.sd is None:
            return "one paired seed cannot tell; run more"
        if not difference.sd:
            same = "identical in every seed" if abs(difference.mean) <= 1e-9 else None
            return same or "no detectable difference; it is the same in every seed, but the seeds are too few"
        needed = seeds_needed(difference.mean, difference.sd, self.family)
        amount = f"about {max(needed, difference.n + 1)}" if needed else f"over {MOST_SEEDS:,}"
        return f"no detectable difference; {amount} seeds would resolve one of this size"


def baseline_for(column: Column, candidates: list[Column]) -> Column | None:
    """Among the baseline's settings on this data, the one that agrees most with this column's."""
    if not candidates:
        return None
    if any(column is candidate for candidate in candidates):
        return None if column is candidates[0] else candidates[0]
    return max(candidates, key=lambda candidate: len(candidate.setting.items() & column.setting.items()))


def compare(cells: list[Cell], baseline: str) -> list[Comparison]:
    """Also sets each cell's verdict."""
    by_place = {(id(cell.column), cell.row): cell for cell in cells}
    columns = list({id(cell.column): cell.column for cell in cells}.values())
    candidates: dict[object, list[Column]] = {}
    for column in columns:
        if baseline in (column.method, column.title):
            candidates.setdefault(column.data, []).append(column)
    baselines = {id(column): baseline_for(column, candidates.get(column.data, [])) for column in columns}

    comparisons = []
    for cell in cells:
        base = by_place.get((id(baselines[id(cell.column)]), cell.row))
        if base is None or _only_repeats_accuracy(cell, base):
            continue
        theirs = {each.seed: each.value for each in base.values}
        if by_seed := {each.seed: each.value - theirs[each.seed] for each in cell.values if each.seed in theirs}:
            comparisons.append(Comparison(cell, base, by_seed, paired_difference(list(by_seed.values()))))

    tested = [(each, each.difference.p) for each in comparisons if each.difference.p is not None]
    for (each, _), adjusted in zip(tested, holm([p for _, p in tested]), strict=True):
        each.adjusted_p, each.family = adjusted, len(tested)
        if each.holds:
            theirs_mean = sum(v.value for v in each.baseline.values if v.seed in each.by_seed) / len(each.by_seed)
            better = each.cell.row.prefers(theirs_mean + each.difference.mean, theirs_mean)
            each.cell.verdict = "better" if better else "worse"
    return comparisons


def _only_repeats_accuracy(cell: Cell, base: Cell) -> bool:
    """A temperature changes no prediction. Testing that again would only weaken the other tests."""
    same_runs = cell.column.runs is base.column.runs
    return cell.row.metric == "acc" and (cell.column.temperature or same_runs)
