"""What an interval over examples resamples: each example, or each unit such as a patient, numbered across runs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...trainables.store.files import ResultsError
from ...trainables.store.results import Results
from ..stats.row_order import order_digest, telling_orders
from .columns import Column
from .ids import DataAtHand, read_ids
from .runs import ScoredRun
from .same_examples import id_texts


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
