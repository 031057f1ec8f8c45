"""Intervals over examples, for cells and for differences. The runs are held fixed, so seeds add nothing to them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from ...trainables.metrics.definitions import Parts
from ...trainables.metrics.example_terms import EXAMPLE_TERMS
from ...trainables.store.files import ResultsError
from ...trainables.store.results import Results
from ..stats.bootstrap import BINNED_ESTIMATORS, Bootstrap, Draws, greatest, least, mean_of, metric_draws
from ..stats.calibration import Estimator
from .cells import Cell, CellKey, SeedValue
from .columns import Column, distinct_columns, unique
from .comparisons import Comparison
from .ids import id_texts, order_digest, read_ids, telling_orders
from .notes import DETAIL, KEY, Note, note
from .rows import Reduction, Row
from .run_data import DataAtHand
from .runs import Logits, ScoredRun, divided, read_attributes

Interval = tuple[float, float]
Examples = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Logits, labels and units."""


@dataclass(frozen=True)
class Units:
    """Those of one split of one dataset."""

    numbers: dict[str, dict[str, np.ndarray]]
    """By run key and environment, row for row with the logits. A run is absent if its examples cannot be told."""
    are_groups_of_examples: bool


@dataclass(frozen=True)
class _Part:
    """One environment of one run."""

    names: np.ndarray
    """Of each example's class."""
    ids: np.ndarray | None
    units: np.ndarray | None

    @cached_property
    def order(self) -> str:
        return order_digest(self.names)


def number_units(results: Results, columns: Sequence[Column], split: str, data: DataAtHand) -> Units:
    """Examples with one id get one number, as do examples that any of the runs has in one unit."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    runs = {run.key: (column, run) for column in columns for run in column.usable if split in run.scores}
    parts = _with_ids(columns, {key: _parts(results, run, split, data) for key, (_, run) in runs.items()})
    has_units = any(part.units is not None for envs in parts.values() for part in envs.values())
    nodes: dict[tuple[str, ...], int] = {}

    def nodes_of(names: np.ndarray, *scope: str) -> np.ndarray:
        return np.array([nodes.setdefault((*scope, name), len(nodes)) for name in id_texts(names)])

    examples: dict[str, dict[str, np.ndarray]] = {key: {} for key in parts}
    links = [np.empty((2, 0), int)]
    for key, envs in parts.items():
        column, run = runs[key]
        for env, part in envs.items():
            assert part.ids is not None
            # Ids may count within each environment. Joining those does no harm, unless it chains units together.
            examples[key][env] = nodes_of(part.ids, "id", env * has_units)
            if part.units is not None:
                source = column.algorithm if run.imported else ""
                links.append(np.stack([examples[key][env], nodes_of(part.units, "unit", source)]))
    if not nodes:
        return Units({}, False)
    # By name, so that the order of a table's columns changes no interval.
    rank = np.argsort(sorted(range(len(nodes)), key=list(nodes).__getitem__))
    ends = rank[np.hstack(links)]
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(len(nodes),) * 2)
    numbers = connected_components(graph, directed=False)[1][rank]
    return Units({key: {env: numbers[each] for env, each in envs.items()} for key, envs in examples.items()}, has_units)


def _parts(results: Results, run: ScoredRun, split: str, data: DataAtHand) -> dict[str, _Part]:
    """Empty without the saved labels."""
    ids: dict[str, np.ndarray] = {}
    with suppress(ResultsError):
        ids = read_ids(results, run, data)[split]
    try:
        labels, units = (results.predictions(run.key, ending=ending) for ending in ("/labels", "/units"))
    except ResultsError:
        return {}

    def part(env: str) -> _Part:
        classes = np.array(run.classes, object)[labels[f"{split}/{env}/labels"]]
        return _Part(classes, ids.get(env), units.get(f"{split}/{env}/units"))

    return {env: part(env) for env in run.scores[split]}


def _with_ids(columns: Sequence[Column], parts: dict[str, dict[str, _Part]]) -> dict[str, dict[str, _Part]]:
    """Rows without ids go by their order, and take the ids of any run that `telling_orders` matches them with.

    If a column's seeds differ in those labels, nothing says which examples they share, and they are left out.
    """
    known = {
        (env, order): part.ids[rows]
        for envs in parts.values()
        for env, part in envs.items()
        if part.ids is not None
        for order, rows in telling_orders(part.names, part.ids).items()
    }
    named: dict[str, dict[str, _Part]] = {}
    for column in columns:
        own = {run.key: parts[run.key] for run in column.usable if parts.get(run.key)}
        is_fixed = len({tuple(part.order for part in envs.values()) for envs in own.values()}) == 1
        for key, envs in own.items():
            if is_fixed or all(part.ids is not None or (env, part.order) in known for env, part in envs.items()):
                named[key] = {env: _named(part, env, known) for env, part in envs.items()}
    return named


def _named(part: _Part, env: str, known: dict[tuple[str, str], np.ndarray]) -> _Part:
    if part.ids is not None:
        return part
    if (env, part.order) not in known:
        return replace(part, ids=np.array([f"{env} {part.order[:16]} {row}" for row in range(len(part.names))]))
    return replace(part, ids=known[env, part.order])


def can_have_interval(row: Row, estimator: Estimator) -> bool:
    """Not on id_train, since other training examples would have given another model."""
    estimator = row.estimator or estimator
    is_binned = estimator.name in BINNED_ESTIMATORS and not estimator.batch
    return (
        row.split != "id_train" and not row.own and (is_binned if row.metric == "ece" else row.metric in EXAMPLE_TERMS)
    )


@dataclass
class ExampleIntervals:
    results: Results
    estimator: Estimator
    data: DataAtHand
    predictions: Callable[[Column], Iterator[tuple[ScoredRun, Logits]]]
    with_units: list[str] = field(default_factory=list)
    """The datasets in which whole units were resampled."""
    _draws: dict[CellKey, dict[int, Draws]] = field(default_factory=dict)
    """By seed, as fractions."""

    def added_to(
        self, cells: Sequence[Cell], comparisons: Sequence[Comparison]
    ) -> tuple[tuple[Cell, ...], tuple[Comparison, ...]]:
        wanted = [
            cell for cell in cells if cell.values and not cell.parts and can_have_interval(cell.row, self.estimator)
        ]
        # An average over datasets takes them as independent, but the variants of one may have the same examples.
        labels = list(dict.fromkeys(cell.column.dataset for cell in wanted))
        for dataset, label in {cell.column.data.dataset: cell.column.dataset for cell in wanted}.items():
            own = [cell for cell in wanted if cell.column.data.dataset == dataset]
            self._draw(own, Bootstrap(seed=labels.index(label)))
        if wanted and not self._draws:
            raise ResultsError("intervals over examples need the runs' logits and ids, and none of these has them")
        return (
            tuple(replace(cell, interval=self._of_cell(cell)) for cell in cells),
            tuple(replace(each, example_interval=self._of_difference(each)) for each in comparisons),
        )

    def notes(self, cells: Sequence[Cell]) -> Iterator[Note]:
        """Of the cells that `added_to` gave."""
        yield note("interval", KEY, with_units=self.with_units)
        yield note("bootstrap", DETAIL)
        if any(cell.interval and cell.row.metric == "ece" for cell in cells):
            yield note("ece_interval", DETAIL)
        lacking = [cell for cell in cells if cell.values and not cell.interval]
        if possible := [cell for cell in lacking if can_have_interval(cell.row, self.estimator)]:
            places = unique((cell.column.name, cell.row.title) for cell in possible)
            yield note("no_interval", DETAIL, distinct_columns(cell.column for cell in possible), places=places)
        if len(possible) < len(lacking):
            yield note("rows_without_intervals", DETAIL)

    def _draw(self, cells: list[Cell], bootstrap: Bootstrap) -> None:
        columns = list({cell.column.key: cell.column for cell in cells}.values())
        splits = {cell.row.split for cell in cells}
        units = {split: number_units(self.results, columns, split, self.data) for split in splits}
        if any(each.are_groups_of_examples for each in units.values()):
            self.with_units.append(columns[0].data.dataset)
        for _, group in groupby(cells, key=lambda cell: cell.column.key):
            own = list(group)
            for run, logits in self.predictions(own[0].column):
                model = _Model(self.results, run, logits, units, bootstrap, self.estimator)
                for cell in own:
                    if any(value.seed == run.seed for value in cell.values) and (draws := model.draws(cell.row)):
                        self._draws.setdefault(cell.key, {})[run.seed] = draws

    def _mean(self, cell: Cell, values: Iterable[SeedValue]) -> Draws | None:
        """Over those seeds. None if any of them lacks its draws."""
        values = list(values)
        if cell.parts:
            found = [self._mean(part, values) for part in cell.parts]
        elif cell.column.ensemble:
            # It is one model, which is scored only once if its members have the same examples.
            found = list(self._draws.get(cell.key, {}).values())
        else:
            found = [self._draws.get(cell.key, {}).get(value.seed) for value in values]
        return mean_of(list(filter(None, found))) if found and all(found) else None

    def _of_cell(self, cell: Cell) -> Interval | None:
        if not ((draws := self._mean(cell, cell.values)) and (ends := draws.interval())):
            return None
        metric = cell.row.definition
        limits = (0, metric.high - metric.low) if cell.row.reduction == Reduction.SPREAD else (metric.low, metric.high)
        return _in_table_units(cell.row, np.clip(ends, *limits))

    def _of_difference(self, comparison: Comparison) -> Interval | None:
        ours, theirs = map(self._mean, (comparison.cell, comparison.baseline), comparison.compared)
        ends = (ours - theirs).interval() if ours and theirs else None
        return ends and _in_table_units(comparison.cell.row, ends)


def _in_table_units(row: Row, ends: Iterable[float]) -> Interval:
    low, high = (float(end) * (100 if row.definition.percent else 1) for end in ends)
    return low, high


@dataclass
class _Model:
    """One run's logits, or an ensemble's. Several rows may need the draws of one environment or group."""

    results: Results
    run: ScoredRun
    logits: Logits
    units: dict[str, Units]
    bootstrap: Bootstrap
    estimator: Estimator
    _divided: dict[tuple[str, Parts], dict[str, Examples]] = field(default_factory=dict)
    _drawn: dict[tuple[object, ...], Draws] = field(default_factory=dict)

    def draws(self, row: Row) -> Draws | None:
        """As `Row.value` reduces the parts."""
        if self.run.key not in self.units[row.split].numbers:
            return None
        if row.reduction == Reduction.WEIGHTED:
            trained = self.run.scores[Parts.GROUPS.entry("id_train")]
            return mean_of([self._part(row, name) for name in trained], [values["n"] for values in trained.values()])
        parts = [self._part(row, name) for name in row.environments or self._parts(row)]
        if row.reduction == Reduction.MEAN:
            return mean_of(parts)
        if row.reduction == Reduction.SPREAD:
            return greatest(parts) - least(parts)
        if row.definition.better == "nearer zero":
            # The worst may lie on either side of zero, so it can jump.
            return None
        return least(parts) if row.definition.better == "higher" else greatest(parts)

    def _part(self, row: Row, name: str) -> Draws:
        estimator = row.estimator or self.estimator
        if (key := (row.split, row.parts, name, row.metric, estimator)) not in self._drawn:
            examples = self._parts(row)[name]
            self._drawn[key] = metric_draws(self.bootstrap, row.metric, *examples, estimator.name, estimator.bins)
        return self._drawn[key]

    def _parts(self, row: Row) -> dict[str, Examples]:
        if (row.split, row.parts) not in self._divided:
            envs, numbers = self.logits[row.split], self.units[row.split].numbers[self.run.key]
            columns = zip(*((*pair, numbers[env]) for env, pair in envs.items()), strict=True)
            logits, labels, units = map(np.concatenate, columns)
            positions = np.split(np.arange(len(labels)), np.cumsum([len(each) for _, each in envs.values()])[:-1])
            by_env = {env: (rows, labels[rows]) for env, rows in zip(envs, positions, strict=True)}
            self._divided[row.split, row.parts] = {
                name: (logits[rows], labels[rows], units[rows])
                for parts, name, rows in divided(
                    by_env, read_attributes(self.results, self.run).get(row.split), self.run
                )
                if parts == row.parts
            }
        return self._divided[row.split, row.parts]
