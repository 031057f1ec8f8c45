"""Each cell against the baseline's, paired where the seeds are.

A question is whether any method differs from the baseline in one measure on one dataset. Its tests are corrected
together, and only averages are tested: a single environment beside its average gets a difference, but no verdict.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean, stdev
from typing import Any, NamedTuple

from ...trainables.metrics.definitions import Parts
from ...trainables.store.launches import DRAW
from ...trainables.store.records import StoredSpec
from ..stats.ensembles import MIN_JACKKNIFE
from ..stats.paired import ALPHA, Difference, adjusted_p, paired_difference, pooled_p, unpaired_difference
from .cells import Cell, CellKey, SeedValue
from .columns import Column, DataKey, distinct_columns, grouped, soup_of, unique
from .decisions import CONFORMAL
from .notes import DETAIL, METHOD, WARNING, Note, naming, note, per_column, span
from .rows import Reduction

# Three seeds leave a paired test two degrees of freedom, too few once a row has this many comparisons.
POOLED_SEEDS = 3
MIN_POOLED_COMPARISONS = 3
UNLISTED_SETTINGS = ("adapt", "stop", "best", "eval_every", "eval_sample", "scored_in", "rule_code")
"""Other notes cover these run settings, or they change no reported score."""


class Verdict(StrEnum):
    BETTER = "better"
    WORSE = "worse"


@dataclass(frozen=True)
class Comparison:
    cell: Cell
    baseline: Cell
    by_seed: dict[int, float]
    """The cell's value less the baseline's, for the seeds that both have. Empty if the seeds are not paired."""
    difference: Difference
    compared: tuple[list[SeedValue], list[SeedValue]]
    """The cell's values and the baseline's that gave the difference."""
    pooled_p: float | None
    adjusted_p: float | None
    """None where there is no test: with one seed, if neither side varies, or if it is only descriptive."""
    family: int
    """How many comparisons `adjusted_p` is corrected for."""
    is_descriptive: bool = False
    """It is of a part, such as one environment, whose whole is tested in its place."""
    example_interval: tuple[float, float] | None = None
    """Of the difference, over examples. Only if the view asks for it."""

    @property
    def is_paired(self) -> bool:
        return bool(self.by_seed)

    @property
    def has_ensemble(self) -> bool:
        return self.cell.column.ensemble or self.baseline.column.ensemble

    @property
    def is_significant(self) -> bool:
        return self.adjusted_p is not None and self.adjusted_p < ALPHA

    @property
    def is_inconclusive(self) -> bool:
        """Not significant, but only because of the correction, or because every seed differs by the same amount."""
        difference = self.difference
        if self.is_significant or difference.p is None:
            return False
        return difference.p < ALPHA or (not difference.sd and difference.p < 1)

    @property
    def verdict(self) -> Verdict | None:
        """None unless the difference is significant."""
        if not self.is_significant:
            return None
        baseline = fmean(value.value for value in self.compared[1])
        loss = self.cell.row.loss
        return Verdict.BETTER if loss(baseline + self.difference.mean) < loss(baseline) else Verdict.WORSE


class _Pair(NamedTuple):
    cell: Cell
    baseline: Cell
    by_seed: dict[int, float]
    difference: Difference
    compared: tuple[list[SeedValue], list[SeedValue]]


def compare(cells: Sequence[Cell], baseline: str) -> tuple[Comparison, ...]:
    """In the order of the cells. `baseline` is a column's method or title."""
    pairs = list(_compared_pairs(cells, baseline))
    descriptive = _descriptive(cells, baseline)
    tested = {
        index: pair
        for index, pair in enumerate(pairs)
        if pair.difference.p is not None and pair.cell.key not in descriptive
    }
    pooled = _pooled_p_values(tested)
    corrected: dict[int, tuple[float | None, int]] = {}
    for family in grouped((question_of(pair.cell), index) for index, pair in tested.items()).values():
        p_values = [p for index in family if (p := tested[index].difference.p) is not None]
        adjusted = adjusted_p(p_values, [pooled.get(index) for index in family])
        corrected |= {index: (p, len(family)) for index, p in zip(family, adjusted, strict=True)}
    return tuple(
        Comparison(*pair, pooled.get(index), *corrected.get(index, (None, 0)), pair.cell.key in descriptive)
        for index, pair in enumerate(pairs)
    )


def question_of(cell: Cell) -> tuple[str, str, str, Reduction]:
    """Environments and kinds of shift that are tested one by one share a question, and so its correction."""
    return cell.column.data.dataset, cell.row.split, cell.row.metric, cell.row.reduction


def _descriptive(cells: Sequence[Cell], baseline: str) -> set[CellKey]:
    """The spread over environments, and each environment or group that is shown beside its average."""
    compared = [cell for cell, _ in with_baselines(cells, baseline)]
    averaged = {(question_of(cell), cell.column.title) for cell in compared if cell.column.is_average}
    whole = {(question_of(cell), cell.column.key) for cell in compared if cell.row.environments is None}

    def is_part(cell: Cell) -> bool:
        column, row = cell.column, cell.row
        if row.environments is not None:
            return not row.named and (question_of(cell), column.key) in whole
        return not column.is_average and (question_of(cell), column.title) in averaged

    return {cell.key for cell in compared if cell.row.reduction == Reduction.SPREAD or is_part(cell)}


def are_paired(column: Column, base: Column) -> bool:
    """Our runs of one seed share their splits and batches. Elsewhere, an equal number says nothing."""
    if column.is_imported or base.is_imported:
        return column.shares_runs_with(base)
    seeds = {run.seed for run in column.runs}
    return not (seeds and seeds.isdisjoint(run.seed for run in base.runs))


def with_baselines(cells: Sequence[Cell], baseline: str) -> Iterator[tuple[Cell, Cell]]:
    """Each cell that has a baseline, with the baseline's cell of that row."""
    by_key = {cell.key: cell for cell in cells}
    columns = {cell.column.key: cell.column for cell in cells}
    candidates: dict[DataKey, list[Column]] = defaultdict(list)
    for column in columns.values():
        if baseline in (column.method, column.title):
            candidates[column.data].append(column)
    baselines = {key: _baseline_for(column, candidates[column.data]) for key, column in columns.items()}
    for cell in cells:
        if (base_column := baselines[cell.column.key]) and (base := by_key.get((base_column.key, cell.row))):
            yield cell, base


def _baseline_for(column: Column, candidates: list[Column]) -> Column | None:
    """The baseline's setting that agrees most with this column's. Its own settings are compared with its first."""
    if not candidates or column.key == candidates[0].key:
        return None
    if any(column.key == candidate.key for candidate in candidates):
        return candidates[0]
    return max(candidates, key=lambda candidate: len(candidate.setting.items() & column.setting.items()))


def _compared_pairs(cells: Sequence[Cell], baseline: str) -> Iterator[_Pair]:
    whole_splits = {(cell.column.key, cell.row.split, cell.row.metric) for cell in cells if cell.row.scope is None}
    for cell, base in with_baselines(cells, baseline):
        row = cell.row
        # In a split of one environment, that environment's row repeats the split's.
        is_part_of_split = row.scope is not None and (cell.column.key, row.split, row.metric) in whole_splits
        has_one_environment = all(len(run.scores.get(row.split, ())) <= 1 for run in cell.column.scored)
        if is_part_of_split and has_one_environment and row.parts == Parts.ENVIRONMENTS:
            continue
        if _is_compared(cell, base) and (pair := _pair(cell, base)) and _suits_jackknife(pair):
            yield pair


def _pair(cell: Cell, base: Cell) -> _Pair | None:
    ours, theirs = cell.on_same_examples(base) or ([], [])
    ours, theirs = _without_repeats(cell, ours), _without_repeats(base, theirs)
    if not (ours and theirs):
        return None
    by_seed: dict[int, float] = {}
    if are_paired(cell.column, base.column):
        if len({_predictions(cell, value) for value in ours}) == 1:
            # A deterministic model against itself, recalibrated, is one pair however often it was run.
            ours = ours[:1]
        base_values = {value.seed: value.value for value in theirs}
        by_seed = {value.seed: value.value - base_values[value.seed] for value in ours if value.seed in base_values}
        if not by_seed:
            return None
        ours, theirs = ([value for value in side if value.seed in by_seed] for side in (ours, theirs))
        difference = paired_difference(list(by_seed.values()))
    else:
        difference = unpaired_difference(*([value.value for value in side] for side in (ours, theirs)))
    if difference.n > 1 and _is_fixed(cell, ours) and _is_fixed(base, theirs):
        # Two models that no seed changes, such as zero-shot ones, give one observation however often they are run.
        difference = Difference(difference.n, difference.mean, 0.0, None, None)
    return _Pair(cell, base, by_seed, difference, (ours, theirs))


def _is_fixed(cell: Cell, values: list[SeedValue]) -> bool:
    """Up to the rounding of float32, which is far below the last digit that is printed."""
    return stdev(each.value for each in values) < 10.0 ** -(cell.row.decimals + 2)


def _predictions(cell: Cell, value: SeedValue) -> object:
    """Equal for imported seeds whose predictions are identical."""
    return tuple(run.imported.digest for _, run in cell.runs_of(value.seed) if run.imported) or value.seed


def _without_repeats(cell: Cell, values: list[SeedValue]) -> list[SeedValue]:
    """A seed that repeats another is no further evidence. If all do, they stay, and show that the model is fixed."""
    distinct: dict[object, SeedValue] = {}
    for value in values:
        distinct.setdefault(_predictions(cell, value), value)
    return list(distinct.values()) if len(distinct) > 1 else values


def _is_compared(cell: Cell, base: Cell) -> bool:
    """Only OOD-Test rows and those that the user named, since each further question is a further chance to err."""
    if cell.row.estimator or not (cell.row.split == "ood_test" or cell.row.named):
        return False
    if any(side.is_infinite or side.has_unbounded_spread for side in (cell, base)):
        return False
    # Smaller sets are no better if they cover less, nor is more coverage than was promised. A sweep's own metric of
    # such a name is never `within_class`.
    if cell.row.metric in CONFORMAL and cell.row.definition.within_class and not cell.row.named:
        return False
    column = cell.column
    # These would repeat the uncalibrated column's tests. With two classes, no calibrator changes the ranking.
    if cell.row.definition.only_ranks and any(len(run.classes) == 2 for run in column.runs) and not column.ensemble:
        return not (column.calibrator or (column.shares_runs_with(base.column) and not base.column.ensemble))
    return not (cell.row.definition.ignores_confidence and (column.is_scaled_copy or column.is_scaled_as(base.column)))


def _suits_jackknife(pair: _Pair) -> bool:
    """Whether any ensemble in the pair has enough members for it, and all of them are compared."""
    sides = zip((pair.cell, pair.baseline), pair.compared, strict=True)
    return all(MIN_JACKKNIFE <= len(side.values) == len(used) for side, used in sides if side.column.ensemble)


def _pooled_p_values(pairs: dict[int, _Pair]) -> dict[int, float]:
    """Pairs are pooled if they have the same baseline cell and the same seeds."""
    groups: dict[tuple[CellKey, tuple[int, ...]], list[int]] = defaultdict(list)
    for index, pair in pairs.items():
        if len(pair.by_seed) == POOLED_SEEDS and not (pair.cell.column.ensemble or pair.baseline.column.ensemble):
            groups[pair.baseline.key, tuple(sorted(pair.by_seed))].append(index)
    pooled: dict[int, float] = {}
    for (_, seeds), indices in groups.items():
        if len(indices) >= MIN_POOLED_COMPARISONS:
            differences = [[pairs[index].by_seed[seed] for seed in seeds] for index in indices]
            pooled.update(zip(indices, pooled_p(differences), strict=True))
    return pooled


def comparison_notes(cells: Sequence[Cell], baseline: str, comparisons: Sequence[Comparison]) -> Iterator[Note]:
    """How the tests were made, what could not be compared, and what else than the algorithm may explain a gap."""
    pairs, descriptive = list(with_baselines(cells, baseline)), _descriptive(cells, baseline)
    wanted = [(cell, base) for cell, base in pairs if _is_compared(cell, base) and cell.key not in descriptive]
    few_pairs = distinct_columns(cell.column for cell, base in wanted if _lacks_paired_seeds(cell, base))
    yield from naming("too_few_pairs", DETAIL, few_pairs)
    yield from _untested_ensembles(wanted)
    yield from _other_examples(pairs)
    yield from _other_settings(pairs)
    if not (tested := [each for each in comparisons if each.adjusted_p is not None]):
        return
    columns = distinct_columns(each.cell.column for each in tested)
    yield note(
        "test",
        METHOD,
        columns,
        paired=any(each.is_paired for each in tested),
        unpaired=unique(each.cell.column.title for each in tested if not each.is_paired),
        pooled=any(each.pooled_p is not None for each in tested),
        families=span(each.family for each in tested),
        only_averages=any(each.is_descriptive for each in comparisons),
    )
    sides = [pair for each in tested for pair in zip((each.cell, each.baseline), each.compared, strict=True)]
    varying = {cell.column.title for cell, values in sides if not _is_fixed(cell, values)}
    if fixed := distinct_columns(cell.column for cell, _ in sides if cell.column.title not in varying):
        yield note("no_spread", METHOD, fixed, names=unique(column.title for column in fixed))
    if len({each.baseline.column.title for each in tested}) > 1:
        yield note("own_baselines", METHOD, columns, baseline=baseline)
    if jackknifed := distinct_columns(each.cell.column for each in tested if each.has_ensemble):
        yield note("jackknife_test", METHOD, jackknifed)


def _lacks_paired_seeds(cell: Cell, base: Cell) -> bool:
    # With one seed, the caption has already said that there is no spread.
    if len(cell.column.runs) < 2 or cell.column.ensemble or base.column.ensemble:
        return False
    shared = {value.seed for value in cell.values} & {value.seed for value in base.values}
    return len(shared) < 2 and are_paired(cell.column, base.column)


def _untested_ensembles(wanted: list[tuple[Cell, Cell]]) -> list[Note]:
    found = {
        cell.column.key: (cell.column, base.column.title)
        for cell, base in wanted
        if (cell.column.ensemble or base.column.ensemble) and (pair := _pair(cell, base)) and not _suits_jackknife(pair)
    }
    return per_column("untested_ensembles", WARNING, found.values())


def _other_examples(pairs: list[tuple[Cell, Cell]]) -> Iterator[Note]:
    unknown, different = [], []
    for cell, base in pairs:
        if (same := cell.on_same_examples(base)) is None:
            unknown.append((cell, base))
        elif cell.values and base.values and not all(same):
            different.append((cell, base))
    if unknown:
        names = unique((cell.column.name, base.column.title) for cell, base in unknown)
        splits = unique(cell.row.split for cell, _ in unknown)
        yield note(
            "unknown_examples",
            WARNING,
            distinct_columns(cell.column for cell, _ in unknown),
            pairs=names,
            splits=splits,
        )

    def place(cell: Cell, base: Cell) -> tuple[str, bool]:
        """The split, and whether it may be only its groups that differ."""
        is_imported = cell.column.is_imported or base.column.is_imported
        return cell.row.split, is_imported and cell.row.parts != Parts.ENVIRONMENTS

    if places := grouped(((cell.column.name, base.column.title), place(cell, base)) for cell, base in different):
        columns = distinct_columns(cell.column for cell, _ in different)
        yield note("other_examples", WARNING, columns, pairs=[(*pair, unique(each)) for pair, each in places.items()])


def _other_settings(pairs: list[tuple[Cell, Cell]]) -> Iterator[Note]:
    columns = {cell.column.key: (cell.column, base.column) for cell, base in pairs if not cell.column.is_added}
    found = [(column, base, names) for column, base in columns.values() if (names := _differing_settings(column, base))]
    if found:
        differences = unique(
            (column.title, base.title, tuple(names), column.data.dataset) for column, base, names in found
        )
        yield note("other_settings", DETAIL, [column for column, *_ in found], differences=differences)


def _differing_settings(column: Column, base: Column) -> list[str]:
    # Under a protocol, each trial chose settings of its own, and those that the file gives are listed as departures.
    if not (column.spec and base.spec) or any(DRAW in each.setting or each.selection.trials for each in (column, base)):
        return []
    # A soup has no settings of its own.
    if soup_of(column) or soup_of(base):
        return []
    ours, theirs = _run_settings(column.spec), _run_settings(base.spec)
    swept_in_both = column.setting.keys() & base.setting.keys()
    names = [name for name in theirs | ours if ours.get(name) != theirs.get(name)]
    if column.is_zero_shot or base.is_zero_shot:
        names = [name for name in names if name in ("model", "model.name", "model.weights", "test_classes")]
    if "model" in {*swept_in_both, *names}:
        # Another kind of model has other options anyway.
        names = [name for name in names if "." not in name]
    return [name for name in names if name not in {*UNLISTED_SETTINGS, *swept_in_both}]


def _run_settings(spec: StoredSpec) -> dict[str, Any]:
    options = {f"model.{name}": value for name, value in spec.model.options.items()}
    model = spec.model.model_dump(exclude={"options"})
    return {"train_envs": spec.train_envs, "valid_envs": spec.valid_envs, "model": model, **options, **spec.settings}
