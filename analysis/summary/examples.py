"""Whether two cells were scored on the same examples.

Between trained runs, their specs say so. Imported predictions have none, so there the examples are compared.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np

from ...trainables.metrics.definitions import Parts
from ...trainables.store.files import ResultsError
from ...trainables.store.results import Results
from .cells import Cell, SeedValue
from .columns import Column, by_data
from .ids import DataAtHand, Ids, id_texts, read_ids, telling_orders
from .rows import Reduction, Row
from .runs import ExampleSet, Labels, ScoredRun, class_counts, read_labels

TESTED = "ood_test"
Match = Callable[[ExampleSet, ExampleSet], bool]
Comparable = tuple[list[SeedValue], list[SeedValue]]


def with_examples(results: Results, columns: Sequence[Column], data: DataAtHand) -> list[Column]:
    """It fills `ScoredRun.examples` beside imported predictions, and refuses those of other test examples."""
    splits = {column.data: set[str]() for column in columns}
    for column in filter(lambda column: column.is_imported, columns):
        splits[column.data].update(*(run.class_counts or () for run in column.runs))

    def filled(run: ScoredRun, wanted: set[str]) -> ScoredRun:
        return replace(run, examples=_example_sets(results, run, wanted, data)) if wanted and run.scores else run

    columns = [replace(each, runs=tuple(filled(run, splits[each.data]) for run in each.runs)) for each in columns]
    for _, members in by_data(column for column in columns if splits[column.data]):
        for other, column in permutations(members, 2):
            if column.is_imported and (pair := _other_test_examples(column, other)):
                raise ResultsError(
                    f"{column.name} cannot be compared with {other.title}, since its seed {pair[0].seed} was tested "
                    f"on other examples: {_difference(results, *pair, other.title, data)}."
                )
    return columns


def comparable_values(cell: Cell, base: Cell) -> Comparable:
    """Each side's seeds that were scored on examples which the other side has too."""
    if not (cell.column.is_imported or base.column.is_imported):
        return (list(cell.values), list(base.values)) if cell.examples == base.examples else ([], [])
    return ([], []) if lacks_ids_to_compare(cell, base) else _matching_values(cell, base, ExampleSet.may_match)


def lacks_ids_to_compare(cell: Cell, base: Cell) -> bool:
    """Some of their seeds have as many examples of each class, but nothing shows that those are the same ones."""
    if not (cell.column.is_imported or base.column.is_imported) or cell.column.shares_runs_with(base.column):
        return False
    return _matching_values(cell, base, ExampleSet.may_match) != _matching_values(cell, base, ExampleSet.matches)


def _matching_values(cell: Cell, base: Cell, match: Match) -> Comparable:
    ours, theirs = (
        {value: (_scored_on(side, value.seed), _group_sizes(side, value.seed)) for value in side.values}
        for side in (cell, base)
    )
    pairs = [
        (value, other)
        for value, (sets, sizes) in ours.items()
        for other, (other_sets, other_sizes) in theirs.items()
        if sizes == other_sizes and _match(sets, other_sets, match)
    ]
    matched, other_matched = {value for value, _ in pairs}, {other for _, other in pairs}
    return [value for value in ours if value in matched], [value for value in theirs if value in other_matched]


def _group_sizes(cell: Cell, seed: int) -> dict[object, list[float]]:
    """A row of groups is the same measure only if the examples are divided, and weighted, alike."""
    row = cell.row
    if row.parts == Parts.ENVIRONMENTS:
        return {}
    splits = [row.split, "id_train"] if row.reduction == Reduction.WEIGHTED else [row.split]
    return {(part.column.data, split): _sizes(run, row, split) for part, run in cell.runs_of(seed) for split in splits}


def _sizes(run: ScoredRun, row: Row, split: str) -> list[float]:
    parts = run.scores.get(row.parts.entry(split), {})
    return sorted(values["n"] for name, values in parts.items() if name in (row.environments or parts))


def _scored_on(cell: Cell, seed: int) -> dict[object, ExampleSet]:
    return {
        (part.column.data, env): examples
        for part, run in cell.runs_of(seed)
        for env, examples in run.examples.get(cell.row.split, {}).items()
        if not cell.row.names_environments or env in (cell.row.environments or ())
    }


def _match(
    ours: Mapping[Any, ExampleSet], theirs: Mapping[Any, ExampleSet], match: Match = ExampleSet.may_match
) -> bool:
    return bool(ours) and ours.keys() == theirs.keys() and all(match(ours[env], theirs[env]) for env in ours)


def _example_sets(
    results: Results, run: ScoredRun, splits: set[str], data: DataAtHand
) -> dict[str, dict[str, ExampleSet]]:
    counts, (ids, names) = class_counts(results, run) or {}, _ids_and_classes(results, run, data)

    def example_set(split: str, env: str) -> ExampleSet:
        classes = tuple(sorted((name, n) for name, n in zip(run.classes, counts[split][env], strict=True) if n))
        orders = telling_orders(names[split][env], ids[split][env] if ids else None) if names else {}
        return ExampleSet(classes, _digest(ids[split][env], names[split][env]) if ids else None, frozenset(orders))

    return {split: {env: example_set(split, env) for env in counts[split]} for split in splits & counts.keys()}


def _ids_and_classes(results: Results, run: ScoredRun, data: DataAtHand) -> tuple[Ids, Labels]:
    """Each example's id, and the name of its class. Either is empty if it was not saved."""
    ids: Ids = {}
    names: Labels = {}
    with suppress(ResultsError):
        classes, labels = np.array(run.classes, object), read_labels(results, replace(run, is_milestone=False))
        names = {split: {env: classes[each] for env, each in envs.items()} for split, envs in labels.items()}
        ids = read_ids(results, run, data)
    return ids, names


def _digest(ids: np.ndarray, names: np.ndarray) -> str:
    lines = sorted(map("\t".join, zip(id_texts(ids), names, strict=True)))
    return hashlib.sha256("\n".join(lines).encode(errors="surrogateescape")).hexdigest()


def _other_test_examples(column: Column, other: Column) -> tuple[ScoredRun, ScoredRun] | None:
    """A run of the column whose test examples no run of the other has, with the run that it should have matched."""
    theirs = {run.seed: run for run in other.runs if TESTED in run.examples}
    ours = [run for run in column.runs if TESTED in run.examples]
    odd = [run for run in ours if not any(_match(run.examples[TESTED], o.examples[TESTED]) for o in theirs.values())]
    if len(odd) < len(ours) and has_tests_by_seed(other):
        # A seed that the other lacks has test examples of its own. It is shown, and left out of the comparison.
        odd = [run for run in odd if run.seed in theirs]
    return (odd[0], theirs.get(odd[0].seed) or next(iter(theirs.values()))) if odd and theirs else None


def has_tests_by_seed(column: Column) -> bool:
    tested = [run.examples[TESTED] for run in column.runs if TESTED in run.examples]
    return not all(_match(tested[0], each) for each in tested)


def _difference(results: Results, run: ScoredRun, other: ScoredRun, title: str, data: DataAtHand) -> str:
    ours, theirs = run.examples[TESTED], other.examples[TESTED]
    if ours.keys() != theirs.keys():
        return f"it has the environments {_some(ours)}, and {title} has {_some(theirs)}"
    env = next(env for env in ours if not ours[env].may_match(theirs[env]))
    if set(run.classes).isdisjoint(other.classes):
        return f"its classes are named {_some(run.classes)}, and those of {title} {_some(other.classes)}"
    if not (ours[env].digest and theirs[env].digest):
        mine, other_counts = Counter(dict(ours[env].counts)), Counter(dict(theirs[env].counts))
        name = next(name for name in mine | other_counts if mine[name] != other_counts[name])
        return f"in {env}, it has {mine[name]:,} examples of {name!r}, and {title} has {other_counts[name]:,}"
    labels, other_labels = (
        dict(zip(id_texts(ids[TESTED][env]), names[TESTED][env], strict=True))
        for ids, names in (_ids_and_classes(results, each, data) for each in (run, other))
    )
    found = {
        f"that {title} lacks": [name for name in labels if name not in other_labels],
        f"of {title} that it lacks": [name for name in other_labels if name not in labels],
        "with another label": [name for name in labels if other_labels.get(name, labels[name]) != labels[name]],
    }
    clauses = [f"{len(ids):,} {what} ({_some(ids)})" for what, ids in found.items() if ids]
    return f"in {env}, the ids include {' and '.join(clauses)}. `analysis.predictions` gives a sweep's ids and labels"


def _some(names: Collection[str], most: int = 4) -> str:
    return ", ".join(map(repr, list(names)[:most])) + ", ..." * (len(names) > most)
