"""Each cell against the baseline's, paired where the seeds are, and corrected over the comparisons on one dataset."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import product
from statistics import fmean
from typing import Any, NamedTuple

from ...trainables.metrics.definitions import Parts
from ...trainables.store.launches import DRAW
from ...trainables.store.records import StoredSpec
from ..stats.ensembles import MIN_JACKKNIFE
from ..stats.paired import ALPHA, Difference, adjusted_p, paired_difference, pooled_p, unpaired_difference
from .cells import Cell, CellKey, SeedValue
from .columns import Column, DataKey, distinct_columns, grouped, soup_of, unique
from .decisions import CONFORMAL
from .examples import Examples, Match
from .notes import DETAIL, RESULT, WARNING, Note, naming, note, per_column, span

# Three seeds leave a paired test two degrees of freedom, too few once a row has this many comparisons.
POOLED_SEEDS = 3
MIN_POOLED_COMPARISONS = 3
UNLISTED_SETTINGS = ("stop", "best", "eval_every", "eval_sample", "scored_in", "rule_code")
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
    """None where there is no test: with one seed, unpaired seeds that do not vary, or in what the report adds."""
    family: int
    """How many comparisons `adjusted_p` is corrected for."""
    example_interval: tuple[float, float] | None = None
    """Of the difference, over examples. Only if the view asks for it."""

    @property
    def is_paired(self) -> bool:
        return bool(self.by_seed)

    @property
    def has_ensemble(self) -> bool:
        return self.cell.column.ensemble or self.baseline.column.ensemble

    @property
    def holds(self) -> bool:
        return self.adjusted_p is not None and self.adjusted_p < ALPHA

    @property
    def is_inconclusive(self) -> bool:
        """It does not hold, but only because of the correction, or because every seed differs by the same amount."""
        difference = self.difference
        if self.holds or difference.p is None:
            return False
        return difference.p < ALPHA or (not difference.sd and difference.p < 1)

    @property
    def verdict(self) -> Verdict | None:
        """None unless the difference holds."""
        if not self.holds:
            return None
        baseline = fmean(value.value for value in self.compared[1])
        return Verdict.BETTER if self.cell.row.prefers(baseline + self.difference.mean, baseline) else Verdict.WORSE


class _Pair(NamedTuple):
    cell: Cell
    baseline: Cell
    by_seed: dict[int, float]
    difference: Difference
    compared: tuple[list[SeedValue], list[SeedValue]]


def compare(cells: Sequence[Cell], baseline: str) -> tuple[Comparison, ...]:
    """In the order of the cells. `baseline` is a column's method or title."""
    pairs = list(_tested_pairs(cells, baseline))
    pooled = _pooled_p_values(pairs)
    families: dict[str, dict[int, float]] = defaultdict(dict)
    for index, pair in enumerate(pairs):
        if pair.difference.p is not None:
            families[pair.cell.column.data.dataset][index] = pair.difference.p
    corrected: dict[int, tuple[float | None, int]] = {}
    for family in families.values():
        adjusted = adjusted_p(list(family.values()), [pooled.get(index) for index in family])
        corrected |= {index: (p, len(family)) for index, p in zip(family, adjusted, strict=True)}
    return tuple(
        Comparison(*pair, pooled.get(index), *corrected.get(index, (None, 0))) for index, pair in enumerate(pairs)
    )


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


def _tested_pairs(cells: Sequence[Cell], baseline: str) -> Iterator[_Pair]:
    whole_splits = {(cell.column.key, cell.row.split, cell.row.metric) for cell in cells if cell.row.scope is None}
    for cell, base in with_baselines(cells, baseline):
        row = cell.row
        # In a split of one environment, that environment's row repeats the split's.
        is_part_of_split = row.scope is not None and (cell.column.key, row.split, row.metric) in whole_splits
        has_one_environment = all(len(run.scores.get(row.split, ())) <= 1 for run in cell.column.scored)
        if is_part_of_split and has_one_environment and row.parts == Parts.ENVIRONMENTS:
            continue
        if _is_tested(cell, base) and (pair := _pair(cell, base)) and _suits_jackknife(pair):
            yield pair


def on_same_examples(cell: Cell, base: Cell) -> tuple[list[SeedValue], list[SeedValue]] | None:
    """Each side's seeds whose examples the other side has too. None if only ids could tell, and those are missing."""
    sides = product(*({value.examples for value in side.values} for side in (cell, base)))
    matches = {pair: pair[0].match(pair[1]) for pair in sides}

    def matched(least: Match) -> tuple[set[Examples], set[Examples]]:
        pairs = [pair for pair, match in matches.items() if match >= least]
        return {pair[0] for pair in pairs}, {pair[1] for pair in pairs}

    ours, theirs = matched(Match.UNKNOWN)
    if (ours, theirs) != matched(Match.SAME) and not cell.column.shares_runs_with(base.column):
        return None
    return [each for each in cell.values if each.examples in ours], [
        each for each in base.values if each.examples in theirs
    ]


def _pair(cell: Cell, base: Cell) -> _Pair | None:
    ours, theirs = on_same_examples(cell, base) or ([], [])
    ours, theirs = _without_repeats(cell, ours), _without_repeats(base, theirs)
    if not (ours and theirs):
        return None
    if not are_paired(cell.column, base.column):
        difference = unpaired_difference(*([value.value for value in side] for side in (ours, theirs)))
        return _Pair(cell, base, {}, difference, (ours, theirs))
    if len({_predictions(cell, value) for value in ours}) == 1:
        # A deterministic model against itself, recalibrated, is one pair however often it was run.
        ours = ours[:1]
    base_values = {value.seed: value.value for value in theirs}
    if not (
        by_seed := {value.seed: value.value - base_values[value.seed] for value in ours if value.seed in base_values}
    ):
        return None
    ours, theirs = ([value for value in side if value.seed in by_seed] for side in (ours, theirs))
    return _Pair(cell, base, by_seed, paired_difference(list(by_seed.values())), (ours, theirs))


def _predictions(cell: Cell, value: SeedValue) -> object:
    """Equal for imported seeds whose predictions are identical."""
    return tuple(run.imported.digest for _, run in cell.runs_of(value.seed) if run.imported) or value.seed


def _without_repeats(cell: Cell, values: list[SeedValue]) -> list[SeedValue]:
    """A seed that repeats another is no further evidence. If all do, they stay, and show that the model is fixed."""
    distinct: dict[object, SeedValue] = {}
    for value in values:
        distinct.setdefault(_predictions(cell, value), value)
    return list(distinct.values()) if len(distinct) > 1 else values


def _is_tested(cell: Cell, base: Cell) -> bool:
    """Only OOD-Test rows and those that the user named, since every further test costs the others power."""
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


def _pooled_p_values(pairs: list[_Pair]) -> dict[int, float]:
    """By position in `pairs`. Pairs are pooled if they have the same baseline cell and the same seeds."""
    groups: dict[tuple[CellKey, tuple[int, ...]], list[int]] = defaultdict(list)
    for index, pair in enumerate(pairs):
        if len(pair.by_seed) == POOLED_SEEDS and not (pair.cell.column.ensemble or pair.baseline.column.ensemble):
            groups[pair.baseline.key, tuple(sorted(pair.by_seed))].append(index)
    pooled: dict[int, float] = {}
    for (_, seeds), indices in groups.items():
        if len(indices) >= MIN_POOLED_COMPARISONS:
            differences = [[pairs[index].by_seed[seed] for seed in seeds] for index in indices]
            pooled.update(zip(indices, pooled_p(differences), strict=True))
    return pooled


def comparison_notes(cells: Sequence[Cell], baseline: str, comparisons: Sequence[Comparison]) -> Iterator[Note]:
    """What the tests found, what was not tested and why, and what else than the algorithm may explain a gap."""
    pairs = list(with_baselines(cells, baseline))
    tested = [each for each in comparisons if each.adjusted_p is not None]
    wanted = [(cell, base) for cell, base in pairs if _is_tested(cell, base)]
    few_pairs = distinct_columns(cell.column for cell, base in wanted if _lacks_paired_seeds(cell, base))
    unpaired = distinct_columns(
        each.cell.column for each in comparisons if each.difference.p is None and not each.is_paired
    )
    yield from naming("too_few_pairs", WARNING, few_pairs)
    yield from naming("no_spread_to_test", WARNING, unpaired)
    yield from _untested_ensembles(wanted)
    yield from _other_examples(pairs)
    yield from _other_settings(pairs)
    cannot_test = unpaired or any(on_same_examples(*pair) is None for pair in wanted)
    if tested:
        yield from _findings(tested, baseline)
        has_infinite = any(cell.is_infinite or cell.has_unbounded_spread for cell in cells)
        if cannot_test or few_pairs or has_infinite or any(each.is_inconclusive for each in tested):
            yield note("unmarked_is_not_equal", RESULT)
    elif cannot_test:
        yield note("nothing_tested", RESULT)


def _findings(tested: list[Comparison], baseline: str) -> Iterator[Note]:
    columns, rows = distinct_columns(each.cell.column for each in tested), [each.cell.row for each in tested]
    baselines = unique(each.baseline.column.title for each in tested)
    inconclusive = [each.cell.column for each in tested if each.is_inconclusive]
    unpaired = unique(each.cell.column.title for each in tested if not each.is_paired)
    paired = any(each.is_paired for each in tested)
    yield note(
        "finding",
        RESULT,
        columns,
        baselines=baselines,
        holds=any(each.holds for each in tested),
        inconclusive=bool(inconclusive),
        paired=paired,
        unpaired=bool(unpaired),
        only_tests=all(row.split == "ood_test" for row in rows),
        only_named=all(row.named for row in rows),
    )
    yield note(
        "test",
        DETAIL,
        columns,
        paired=paired,
        unpaired=unpaired,
        pooled=any(each.pooled_p is not None for each in tested),
        families=span(each.family for each in tested),
        datasets=len({column.data.dataset for column in columns}),
    )
    if len(baselines) > 1:
        yield note("own_baselines", DETAIL, columns, baseline=baseline)
    if inconclusive:
        yield note("inconclusive", DETAIL, distinct_columns(inconclusive), count=len(inconclusive))
    if jackknifed := distinct_columns(each.cell.column for each in tested if each.has_ensemble):
        yield note("jackknife_test", DETAIL, jackknifed)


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
        if (same := on_same_examples(cell, base)) is None:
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
    if not (column.spec and base.spec) or any(DRAW in each.setting or each.choices for each in (column, base)):
        return []
    # A soup has no settings of its own.
    if soup_of(column) or soup_of(base):
        return []
    ours, theirs = _run_settings(column.spec), _run_settings(base.spec)
    swept_in_both = column.setting.keys() & base.setting.keys()
    names = [name for name in theirs | ours if ours.get(name) != theirs.get(name)]
    if "model" in {*swept_in_both, *names}:
        # Another kind of model has other options anyway.
        names = [name for name in names if "." not in name]
    return [name for name in names if name not in {*UNLISTED_SETTINGS, *swept_in_both}]


def _run_settings(spec: StoredSpec) -> dict[str, Any]:
    options = {f"model.{name}": value for name, value in spec.model.options.items()}
    model = spec.model.model_dump(exclude={"options"})
    return {"train_envs": spec.train_envs, "valid_envs": spec.valid_envs, "model": model, **options, **spec.settings}
