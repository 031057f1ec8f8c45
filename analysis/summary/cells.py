"""One cell: a row's values over a column's seeds."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev, stdev
from typing import NamedTuple

from ..stats.ensembles import MIN_JACKKNIFE
from .columns import Column, ColumnKey
from .ensembles import Ensemble
from .logits import has_logits
from .rows import Reduction, Row
from .runs import ScoredRun
from .scoring import FLOOR, Scorer

CellKey = tuple[ColumnKey, Row]


@dataclass(frozen=True)
class SeedValue:
    """One seed's part of a cell. `key` and `step` are None in an average over several runs."""

    key: str | None
    seed: int
    step: int | None
    value: float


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
    examples: object = None
    """Equal for two cells that, seed by seed, were scored on the same examples. None if that is not known."""
    changed_code: tuple[str, ...] = ()
    in_warmup: bool = False
    """Some of its runs never got as far as the method that names the column."""
    saw_test_inputs: bool = False
    """Its predictions drew on other unlabelled inputs of the held-out environment that they are for."""
    without_logits: frozenset[str] = frozenset()
    """The keys of the runs whose logits were needed but not kept."""
    spread: str = "sd"
    """Which of SPREADS a table prints."""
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

    @property
    def plus_minus(self) -> float | None:
        return self.std if self.column.ensemble else SPREADS[self.spread].of(self.values)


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
    "sd": Spread("sample SD", std_of),
    "domainbed": Spread("DomainBed's spread (population SD over √n)", domainbed_spread_of),
}
DEFAULT_SPREAD = "sd"


def make_cell(
    column: Column,
    row: Row,
    scorer: Scorer,
    published: tuple[float, ...] | None = None,
    ensemble: Ensemble | None = None,
) -> Cell:
    single = [] if ensemble else column.scored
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
        return tuple(SeedValue(run.key, run.seed, run.step, value) for run, value in found if value is not None)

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
        examples=_examples(column, row),
        changed_code=column.changed_code,
        in_warmup=bool(column.in_warmup),
        saw_test_inputs=row.split.startswith("ood_") and any(run.reads_batch for run in column.scored),
        without_logits=frozenset(without_logits),
        is_infinite=is_infinite,
        has_unbounded_spread=bool(ensemble and not is_infinite and ensemble.has_unbounded_spread(row)),
    )


def _examples(column: Column, row: Row) -> object:
    """Everything in the spec, besides the seed, that decides which examples this row is scored on."""
    if not (spec := column.spec):
        return None
    data = spec.data_identity, spec.sorts_rows
    if row.split == "ood_test":
        share = spec.settings.get("oracle_fraction")
        return data if share else spec.data_identity, row.environments or spec.test_envs, share
    if row.split == "ood_valid":
        return spec.data_identity, row.environments or spec.valid_envs, spec.test_envs
    is_halved = row.split == "id_valid" and any(run.refits for run in column.runs)
    return data, spec.train_envs, spec.copies, spec.valid_fraction, spec.eval_augment, is_halved
