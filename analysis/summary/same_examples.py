"""Whether two cells were scored on the same examples.

Between trained runs, their specs say so. Imported predictions have none, so there the examples are compared.
"""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import permutations
from typing import Any

import numpy as np

from ...datasets.core.names import plain_name
from ...trainables.store.files import ResultsError
from ...trainables.store.results import Results
from .cells import Cell, SeedValue
from .columns import Column, by_data
from .ids import DataAtHand, read_ids
from .logits import class_counts
from .runs import ExampleSet, ScoredRun

TESTED = "ood_test"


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


def comparable_values(cell: Cell, base: Cell) -> tuple[list[SeedValue], list[SeedValue]]:
    """Each side's seeds that were scored on examples which the other side has too."""
    if not (cell.column.is_imported or base.column.is_imported):
        return (list(cell.values), list(base.values)) if cell.examples == base.examples else ([], [])
    ours, theirs = ({value: _scored_on(side, value.seed) for value in side.values} for side in (cell, base))
    return (
        [value for value, sets in ours.items() if any(_match(sets, others) for others in theirs.values())],
        [value for value, sets in theirs.items() if any(_match(sets, others) for others in ours.values())],
    )


def _scored_on(cell: Cell, seed: int) -> dict[object, ExampleSet]:
    return {
        (part.column.data, env): examples
        for part, run in cell.runs_of(seed)
        for env, examples in run.examples.get(cell.row.split, {}).items()
        if not cell.row.names_environments or env in (cell.row.environments or ())
    }


def _match(ours: Mapping[Any, ExampleSet], theirs: Mapping[Any, ExampleSet]) -> bool:
    return bool(ours) and ours.keys() == theirs.keys() and all(ours[env].matches(theirs[env]) for env in ours)


def _example_sets(
    results: Results, run: ScoredRun, splits: set[str], data: DataAtHand
) -> dict[str, dict[str, ExampleSet]]:
    counts, named = class_counts(results, run) or {}, _named_examples(results, run, splits, data)

    def example_set(split: str, env: str) -> ExampleSet:
        classes = tuple(sorted((name, n) for name, n in zip(run.classes, counts[split][env], strict=True) if n))
        lines = "\n".join(sorted(map("\t".join, named[split][env]))) if named else None
        return ExampleSet(classes, lines and hashlib.sha256(lines.encode(errors="surrogateescape")).hexdigest())

    return {split: {env: example_set(split, env) for env in counts[split]} for split in splits & counts.keys()}


def _named_examples(
    results: Results, run: ScoredRun, splits: set[str], data: DataAtHand
) -> dict[str, dict[str, list[tuple[str, str]]]]:
    """Each example's id and class, as text. Empty if the run has no ids."""
    with suppress(ResultsError):
        ids, saved = read_ids(results, run, data), results.predictions(run.key, ending="/labels")
        classes = np.array(run.classes, object)
        return {
            split: {
                env: list(zip(id_texts(each), classes[saved[f"{split}/{env}/labels"]], strict=True))
                for env, each in envs.items()
            }
            for split, envs in ids.items()
            if split in splits
        }
    return {}


def id_texts(ids: np.ndarray) -> list[str]:
    """In the form in which the ids of different runs are compared."""
    return [plain_name(str(each)) for each in ids.tolist()]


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
    return len({tuple(sorted(run.examples[TESTED].items())) for run in column.runs if TESTED in run.examples}) > 1


def _difference(results: Results, run: ScoredRun, other: ScoredRun, title: str, data: DataAtHand) -> str:
    ours, theirs = run.examples[TESTED], other.examples[TESTED]
    if ours.keys() != theirs.keys():
        return f"it has the environments {_some(ours)}, and {title} has {_some(theirs)}"
    env = next(env for env in ours if not ours[env].matches(theirs[env]))
    if set(run.classes).isdisjoint(other.classes):
        return f"its classes are named {_some(run.classes)}, and those of {title} {_some(other.classes)}"
    if not (ours[env].digest and theirs[env].digest):
        mine, other_counts = Counter(dict(ours[env].counts)), Counter(dict(theirs[env].counts))
        name = next(name for name in mine | other_counts if mine[name] != other_counts[name])
        return f"in {env}, it has {mine[name]:,} examples of {name!r}, and {title} has {other_counts[name]:,}"
    labels, other_labels = (dict(_named_examples(results, each, {TESTED}, data)[TESTED][env]) for each in (run, other))
    found = {
        f"that {title} lacks": [name for name in labels if name not in other_labels],
        f"of {title} that it lacks": [name for name in other_labels if name not in labels],
        "with another label": [name for name in labels if other_labels.get(name, labels[name]) != labels[name]],
    }
    clauses = [f"{len(ids):,} {what} ({_some(ids)})" for what, ids in found.items() if ids]
    return f"in {env}, the ids include {' and '.join(clauses)}. `analysis.predictions` gives a sweep's ids and labels"


def _some(names: Collection[str], most: int = 4) -> str:
    return ", ".join(map(repr, list(names)[:most])) + ", ..." * (len(names) > most)
