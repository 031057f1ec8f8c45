"""A cell: one row's values over a column's seeds, or an average over environments or datasets."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean, pstdev, stdev
from typing import NamedTuple

from ...trainables.store.launches import Launch
from ..stats.ensembles import MIN_JACKKNIFE
from .columns import Column, ColumnKey, distinct_columns, grouped, titled, unique
from .decisions import CONFORMAL
from .ensembles import Ensemble
from .examples import ExampleIndex, Examples, Match
from .notes import DETAIL, KEY, WARNING, Note, naming, note, per_column, span
from .published import PublishedValues
from .rows import Reduction, Row
from .runs import RunState, ScoredRun, has_logits
from .scoring import FLOOR, Scorer

CellKey = tuple[ColumnKey, Row]
DEFAULT_SPREAD = "sd"
AVERAGE = "Average"


class SeedValue(NamedTuple):
    """One seed's part of a cell. `key` and `step` are None in an average over several runs."""

    key: str | None
    seed: int
    step: int | None
    value: float
    examples: Examples = Examples()


@dataclass(frozen=True)
class Cell:
    column: Column
    row: Row
    values: tuple[SeedValue, ...] = ()
    """Of the runs that ended as planned. An ensemble has its members' jackknife pseudo-values."""
    short: tuple[SeedValue, ...] = ()
    """Of the runs that never passed their threshold. They are not in the mean."""
    floor: float | None = None
    overconfidence: float | None = None
    published: tuple[float, ...] | None = None
    """A paper's mean, and perhaps its spread."""
    without_logits: frozenset[str] = frozenset()
    """The keys of the runs whose logits were needed but not kept."""
    interval: tuple[float, float] | None = None
    """Of its mean, over examples. Only if the view asks for it."""
    parts: tuple["Cell", ...] = ()
    """The cells of which it is the average."""
    is_infinite: bool = False
    """Some run's NLL is. It then has no `values`, since the mean of the others would flatter."""
    has_unbounded_spread: bool = False
    """It is an ensemble whose NLL is infinite without one of its members, so it has no ± and no test."""

    def runs_of(self, seed: int) -> list[tuple["Cell", ScoredRun]]:
        """The runs behind that seed's value, each with its own cell. Only an average has several."""
        if self.parts:
            return [found for part in self.parts for found in part.runs_of(seed)]
        return [(self, run) for run in self.column.runs if run.seed == seed]

    def on_same_examples(self, other: "Cell") -> "tuple[list[SeedValue], list[SeedValue]] | None":
        """Each side's seeds whose examples the other has too. None if only ids could tell, and those are missing."""
        sides = product(*({value.examples for value in side.values} for side in (self, other)))
        matches = {pair: pair[0].match(pair[1]) for pair in sides}

        def matched(least: Match) -> tuple[set[Examples], set[Examples]]:
            pairs = [pair for pair, match in matches.items() if match >= least]
            return {pair[0] for pair in pairs}, {pair[1] for pair in pairs}

        ours, theirs = matched(Match.UNKNOWN)
        if (ours, theirs) != matched(Match.SAME) and not self.column.shares_runs_with(other.column):
            return None
        own = [each for each in self.values if each.examples in ours]
        return own, [each for each in other.values if each.examples in theirs]

    @property
    def key(self) -> CellKey:
        return self.column.key, self.row

    @property
    def mean(self) -> float | None:
        return mean_of(self.values)

    @property
    def std(self) -> float | None:
        """For an ensemble, the jackknife's estimate of its SD over sets of seeds."""
        if not self.column.ensemble:
            return std_of(self.values)
        count = 0 if self.has_unbounded_spread else len(self.values)
        return stdev(seed.value for seed in self.values) / math.sqrt(count) if count >= MIN_JACKKNIFE else None

    def plus_minus(self, spread: str) -> float | None:
        """Under one of SPREADS."""
        return self.std if self.column.ensemble else SPREADS[spread].of(self.values)

    @property
    def lacks_seeds(self) -> bool:
        """If no seed was lost, a cell without values lacks none: its runs do not have this score."""
        column = self.column
        if self.is_infinite or self.is_unadapted or (column.ensemble and not self.values):
            return False
        has_no_such_score = not self.values and len(column.usable) == len(column.runs) and not column.is_average
        return len(self.values) < len(column.runs) and not has_no_such_score

    @property
    def changed_code(self) -> tuple[str, ...]:
        return tuple(sorted({module for column in self._sources for module in column.changed_code}))

    @property
    def in_warmup(self) -> bool:
        """Some of its runs never got as far as the method that names the column."""
        return any(column.in_warmup for column in self._sources)

    @property
    def saw_test_inputs(self) -> bool:
        """Its predictions drew on unlabelled inputs of the held-out environment that they are for."""
        return self.row.split.startswith("ood_") and any(column.seen_inputs for column in self._sources)

    @property
    def is_unadapted(self) -> bool:
        """Its runs adapt, but not to this split. They store the plain run's predictions, which are not the method's."""
        return self.row.split == "id_train" and any(column.spec and column.spec.adapter for column in self._sources)

    @property
    def _sources(self) -> list[Column]:
        """Its own column, or those of which it is the average."""
        return [column for part in self.parts for column in part._sources] or [self.column]


def mean_of(seeds: Sequence[SeedValue]) -> float | None:
    return fmean(seed.value for seed in seeds) if seeds else None


def std_of(seeds: Sequence[SeedValue]) -> float | None:
    return stdev(seed.value for seed in seeds) if len(seeds) > 1 else None


def domainbed_spread_of(seeds: Sequence[SeedValue]) -> float | None:
    """The population SD over √n."""
    return pstdev(seed.value for seed in seeds) / math.sqrt(len(seeds)) if len(seeds) > 1 else None


class Spread(NamedTuple):
    """What follows the ±."""

    title: str
    of: Callable[[Sequence[SeedValue]], float | None]


SPREADS = {
    "sd": Spread("SD", std_of),
    "domainbed": Spread("DomainBed's spread (population SD over √n)", domainbed_spread_of),
}


def make_cell(
    column: Column,
    row: Row,
    scorer: Scorer,
    index: ExampleIndex,
    published: tuple[float, ...] | None = None,
    ensemble: Ensemble | None = None,
) -> Cell:
    if (empty := Cell(column, row)).is_unadapted:
        return empty
    single, examples = [] if ensemble else column.scored, index.of(column, row)
    scored = {run.key: scorer.scores(run, [row.metric], column.calibrator, row.estimator) for run in single}
    without_logits = {key for key, found in scored.items() if found.lacks_logits}
    if ensemble:
        without_logits = {run.key for run in column.usable if not has_logits(scorer.results, run)}

    def values_of(runs: list[ScoredRun], score_name: str | None = None) -> tuple[SeedValue, ...]:
        found: Iterable[tuple[ScoredRun, float | None]]
        if ensemble:
            found = zip(ensemble.members, ensemble.values(row, score_name), strict=False)
        else:
            found = ((run, row.value(scored[run.key].scores, score_name)) for run in runs if run.key in scored)
        return tuple(
            SeedValue(run.key, run.seed, run.step, value, examples[run.key])
            for run, value in found
            if value is not None
        )

    values, floor, overconfidence = values_of(column.usable), None, None
    if scorer.floors and row.metric == "ece" and row.reduction != Reduction.SPREAD:
        floors = values_of(column.usable, FLOOR)
        # A floor over fewer seeds than the ECE beside it would mislead.
        if len(floors) == len(values):
            floor, overconfidence = mean_of(floors), mean_of(values_of(column.usable, "overconfidence"))
    is_infinite = any(each.value == math.inf for each in values)
    return Cell(
        column,
        row,
        () if is_infinite else values,
        short=() if ensemble else tuple(each for each in values_of(column.short) if each.value < math.inf),
        floor=floor,
        overconfidence=overconfidence,
        published=published,
        without_logits=frozenset(without_logits),
        is_infinite=is_infinite,
        has_unbounded_spread=bool(ensemble and not is_infinite and ensemble.has_unbounded_spread(row)),
    )


def average_cells(cells: Sequence[Cell], launch: Launch, published: PublishedValues) -> list[Cell]:
    """Only for a method that has a cell for every held-out environment."""
    # From the launch, because an environment whose search is still open has no column yet.
    held_out: dict[str, set[str]] = defaultdict(set)
    for run in launch.runs:
        if run.held_out and not run.left_out:
            held_out[titled(run.dataset, run.variant)].add(run.held_out)
    methods: dict[tuple[str, str], dict[Row, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        if cell.column.held_out and cell.row.environments is None:
            methods[cell.column.data.dataset, cell.column.title][cell.row].append(cell)
    averages = []
    for (dataset, _), by_row in methods.items():
        first = next(iter(by_row.values()))[0].column
        column = replace(first, held_out=AVERAGE, runs=_seeds(first), is_average=True)
        averages += [
            _average(column, row, parts, published)
            for row, parts in by_row.items()
            if len(parts) == len(held_out[dataset])
        ]
    return averages


def dataset_average_cells(cells: Sequence[Cell], launch: Launch) -> list[Cell]:
    """Only for a method that has a value on every dataset. Under `test_envs: each`, that is the dataset's average."""
    # From the launch, because a dataset whose searches are still open has no column yet.
    datasets = {titled(run.dataset, run.variant) for run in launch.runs}
    if len(datasets) < 2:
        return []
    methods: dict[str, dict[Row, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        has_value = cell.values or cell.is_infinite
        if has_value and cell.row.environments is None and (cell.column.is_average or not cell.column.held_out):
            methods[cell.column.title][cell.row].append(cell)
    averages = []
    for by_row in methods.values():
        if complete := {row: parts for row, parts in by_row.items() if len(parts) == len(datasets)}:
            column = _over_datasets([part.column for part in next(iter(complete.values()))])
            averages += [_average(column, row, parts, PublishedValues()) for row, parts in complete.items()]
    return averages


def _over_datasets(columns: list[Column]) -> Column:
    first = columns[0]
    return Column(
        f"{AVERAGE} of {len(columns)}",
        variant={},
        held_out=None,
        algorithm=first.algorithm,
        setting={} if first.title == first.method else first.setting,
        runs=_seeds(first),
        calibrator=first.calibrator,
        ensemble=first.ensemble,
        is_average=True,
    )


def _seeds(column: Column) -> tuple[ScoredRun, ...]:
    return tuple(ScoredRun("", run.seed, RunState.OK, record=run.record, imported=run.imported) for run in column.runs)


def _mean_value(parts: list[SeedValue]) -> SeedValue:
    examples = Examples.of_all([part.examples for part in parts])
    return SeedValue(None, parts[0].seed, None, fmean(part.value for part in parts), examples)


def _average(column: Column, row: Row, parts: list[Cell], published: PublishedValues) -> Cell:
    """Taken within each seed that has all the parts."""
    by_seed = [{value.seed: value for value in part.values} for part in parts]
    seeds = [seed for seed in by_seed[0] if all(seed in values for values in by_seed)]
    if column.ensemble and any(len(values) > len(seeds) for values in by_seed):
        # Some of an ensemble's pseudo-values do not give its value.
        seeds = []
    is_infinite = any(part.is_infinite for part in parts)
    return Cell(
        column,
        row,
        tuple(_mean_value([values[seed] for values in by_seed]) for seed in seeds),
        published=published.find(column, row),
        parts=tuple(parts),
        is_infinite=is_infinite,
        has_unbounded_spread=not is_infinite and any(part.has_unbounded_spread for part in parts),
    )


def where_sets_exist(cells: Sequence[Cell]) -> list[Cell]:
    """Without the conformal rows of a dataset that has no value in any, unless it has no other rows."""
    with_sets = {
        cell.column.data.dataset for cell in cells if cell.row.metric in CONFORMAL and cell.values + cell.short
    }
    lacking = {cell.column.data.dataset for cell in cells if cell.row.metric not in CONFORMAL} - with_sets
    return [cell for cell in cells if not (cell.row.metric in CONFORMAL and cell.column.data.dataset in lacking)]


def best_cells(cells: Sequence[Cell]) -> set[CellKey]:
    """Those with the best mean of their row and data, as it is printed. None where all tie, or the examples differ."""
    best: set[CellKey] = set()
    for (_, row), rivals in grouped(((cell.column.data, cell.row), cell) for cell in cells if cell.values).items():
        # Neither more coverage than was promised nor smaller sets that cover less are better.
        if row.metric in CONFORMAL and row.definition.within_class:
            continue
        shared = (cell.on_same_examples(rivals[0]) for cell in rivals[1:])
        if not all(sides and all(sides) for sides in shared):
            continue
        losses = {cell.key: row.loss(round(cell.mean or 0, row.decimals)) for cell in rivals}
        if (least := min(losses.values())) < max(losses.values()):
            best |= {key for key, loss in losses.items() if loss == least}
    return best


def mark_notes(cells: Sequence[Cell]) -> Iterator[Note]:
    """On what these cells show besides a mean, and how their averages were taken."""

    def where(applies: Callable[[Cell], object]) -> list[Column]:
        return distinct_columns(cell.column for cell in cells if applies(cell))

    seeing = where(lambda cell: cell.saw_test_inputs and not cell.parts)
    for seen, found in grouped((column.seen_inputs, column) for column in seeing).items():
        names, specs = unique(column.title for column in found), (column.spec for column in found if column.spec)
        environments = unique(name for spec in specs for name in spec.dataset.options.get("unlabelled_envs", ()))
        yield note("test_inputs", WARNING, found, seen=seen, names=names, environments=environments)
    if found := where(lambda cell: cell.is_unadapted):
        yield note("adapted_id_train", DETAIL, found)
    if found := where(lambda cell: cell.floor is not None):
        yield note("floor_mark", KEY, found)
        yield note("floor", DETAIL, found)
    if found := where(lambda cell: cell.column.spans_datasets):
        yield note("dataset_average", DETAIL, found)
    yield from naming("infinite_nll", WARNING, where(lambda cell: cell.is_infinite))
    yield from naming("unbounded_spread", WARNING, where(lambda cell: cell.has_unbounded_spread))


def lost_seed_notes(columns: Sequence[Column], passed_over: Iterable[Column], no_logits: set[str]) -> Iterator[Note]:
    """On each run that is not in its cell, and each setting that lost a run before selection passed it over."""
    for lost, alike in grouped((_lost_seeds(column, no_logits), column) for column in columns).items():
        yield from naming("lost_seeds", WARNING, alike if lost else (), columns if len(alike) > 1 else None, lost=lost)
    yield from per_column("lost_before_selection", WARNING, ((each, _lost_seeds(each, set())) for each in passed_over))


class Lost(NamedTuple):
    state: RunState
    """OK for runs that lack only their logits."""
    seeds: tuple[int, ...]
    steps: tuple[float, ...]
    """The span of those at which they ended."""


def _lost_seeds(column: Column, no_logits: set[str]) -> tuple[Lost, ...]:
    by_state = grouped((run.state, run) for run in column.runs if run.state != RunState.OK or run.key in no_logits)

    def steps(state: RunState) -> tuple[float, ...]:
        has_ended = state in (RunState.SHORT, RunState.DIVERGED)
        return span(run.step for run in by_state[state] if has_ended and run.step is not None)

    return tuple(Lost(state, tuple(run.seed for run in runs), steps(state)) for state, runs in by_state.items())
