"""Which examples a score was computed on, and whether two scores can be compared.

A trained run's spec gives a digest of its examples. Imported predictions have no spec, so beside those the examples
themselves are read. A file without ids may leave the answer unknown.
"""

import hashlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np

from ...trainables.metrics.definitions import Parts
from ...trainables.store.files import ResultsError
from ...trainables.store.records import StoredSpec
from ...trainables.store.results import Results
from .columns import Column, DataKey, by_data
from .ids import id_texts, read_ids, telling_orders
from .notes import WARNING, Note, naming
from .rows import Reduction, Row
from .run_data import DataAtHand
from .runs import Ids, Labels, ScoredRun, read_labels
from .splits import class_counts

TESTED = "ood_test"


class Match(IntEnum):
    """That of a whole is the least of its parts'."""

    DIFFERENT = 0
    UNKNOWN = 1
    SAME = 2


class ExampleSet(NamedTuple):
    """Which examples one environment of one split holds."""

    counts: tuple[tuple[str, int], ...]
    """Each class that it has, by name, with its number of examples."""
    digest: str | None
    """Of each example's id and class, in any order. None without ids."""
    orders: frozenset[str]
    """The digests of `telling_orders`."""

    def match(self, other: "ExampleSet") -> Match:
        """The ids show it, or without them the order of the labels. Equal counts alone show nothing."""
        if self.counts != other.counts:
            return Match.DIFFERENT
        if self.digest and other.digest:
            return Match.SAME if self.digest == other.digest else Match.DIFFERENT
        return Match.SAME if self.orders & other.orders else Match.UNKNOWN


Sets = dict[str, dict[str, ExampleSet]]
"""A run's, by split and environment."""


class Examples(NamedTuple):
    """Those of one score."""

    digest: str | None = ""
    """Equal for runs that, seed by seed, were scored on the same examples. None for imported predictions."""
    sets: tuple[tuple[tuple[DataKey, str], ExampleSet], ...] = ()
    """Beside imported predictions: each environment's."""
    sizes: frozenset[tuple[DataKey, str, tuple[float, ...]]] = frozenset()
    """There, a row of groups is the same measure only if each split is divided, and weighted, alike."""

    def match(self, other: "Examples") -> Match:
        if self.digest is not None and other.digest is not None:
            return Match.SAME if self.digest == other.digest else Match.DIFFERENT
        return _match(dict(self.sets), dict(other.sets)) if self.sizes == other.sizes else Match.DIFFERENT

    @staticmethod
    def of_all(parts: Sequence["Examples"]) -> "Examples":
        """Those of an average."""
        digests = [part.digest for part in parts]
        return Examples(
            None if None in digests else repr(digests),
            tuple(each for part in parts for each in part.sets),
            frozenset(each for part in parts for each in part.sizes),
        )


def _match(ours: Mapping[Any, ExampleSet], theirs: Mapping[Any, ExampleSet]) -> Match:
    if not ours or ours.keys() != theirs.keys():
        return Match.DIFFERENT
    return min(ours[env].match(theirs[env]) for env in ours)


class ExampleIndex:
    """For the columns of one table. It refuses imported predictions of other test examples than their neighbours'."""

    def __init__(self, results: Results, columns: Sequence[Column] = (), data: DataAtHand | None = None) -> None:
        self._results, self._data = results, data or DataAtHand()
        self._sets: dict[tuple[DataKey, str], Sets] = {}
        for _, members in by_data(columns):
            records = [run.record for column in members if column.is_imported for run in column.runs if run.record]
            if splits := {split for record in records for split in record.class_counts or ()}:
                for column in members:
                    self._sets |= {(column.data, run.key): self._read(run, splits) for run in column.scored}
                for other, column in permutations(members, 2):
                    if column.is_imported:
                        self._refuse_other_tests(column, other)

    def of(self, column: Column, row: Row) -> dict[str, Examples]:
        """By the key of each of the column's runs."""
        alike = Examples(None if column.is_imported else _spec_digest(column, row))

        def with_sets(run: ScoredRun, sets: Sets) -> Examples:
            envs = sets.get(row.split, {})
            shown = [env for env in envs if not row.names_environments or env in (row.environments or ())]
            sizes = frozenset((column.data, *each) for each in _group_sizes(run, row))
            return Examples(alike.digest, tuple(((column.data, env), envs[env]) for env in shown), sizes)

        return {
            run.key: with_sets(run, sets) if (sets := self._sets.get((column.data, run.key))) else alike
            for run in column.runs
        }

    def notes(self, columns: Sequence[Column]) -> Iterator[Note]:
        """On the seeds of imported predictions."""

        def distinct(column: Column) -> int:
            return len({run.imported.digest for run in column.runs if run.imported})

        imported = [column for column in columns if column.is_imported]
        fixed = [column for column in imported if distinct(column) == 1 < len(column.runs)]
        repeating = [column for column in imported if 1 < distinct(column) < len(column.runs)]
        yield from naming("identical_seeds", WARNING, fixed, columns)
        yield from naming("repeated_seeds", WARNING, repeating, columns)
        yield from naming("tests_by_seed", WARNING, filter(self._has_tests_by_seed, imported), columns)

    def _read(self, run: ScoredRun, splits: set[str]) -> Sets:
        counts, (ids, names) = class_counts(self._results, run) or {}, _ids_and_classes(self._results, run, self._data)

        def example_set(split: str, env: str) -> ExampleSet:
            classes = tuple(sorted((name, n) for name, n in zip(run.classes, counts[split][env], strict=True) if n))
            orders = telling_orders(names[split][env], ids[split][env] if ids else None) if names else {}
            return ExampleSet(classes, _digest(ids[split][env], names[split][env]) if ids else None, frozenset(orders))

        return {split: {env: example_set(split, env) for env in counts[split]} for split in splits & counts.keys()}

    def _tested(self, column: Column) -> dict[int, tuple[ScoredRun, dict[str, ExampleSet]]]:
        """By seed, each run whose test examples are known, with those."""
        found = ((run, self._sets.get((column.data, run.key), {})) for run in column.runs)
        return {run.seed: (run, sets[TESTED]) for run, sets in found if TESTED in sets}

    def _has_tests_by_seed(self, column: Column) -> bool:
        tested = [sets for _, sets in self._tested(column).values()]
        return any(_match(tested[0], each) == Match.DIFFERENT for each in tested)

    def _refuse_other_tests(self, column: Column, other: Column) -> None:
        ours, theirs = self._tested(column), self._tested(other)
        odd = [
            seed
            for seed, (_, sets) in ours.items()
            if all(_match(sets, others) == Match.DIFFERENT for _, others in theirs.values())
        ]
        if len(odd) < len(ours) and self._has_tests_by_seed(other):
            # A seed that the other lacks has test examples of its own. It is shown, and left out of the comparison.
            odd = [seed for seed in odd if seed in theirs]
        if odd and theirs:
            expected = theirs.get(odd[0]) or next(iter(theirs.values()))
            raise ResultsError(
                f"{column.name} cannot be compared with {other.title}, since its seed {odd[0]} was tested on other "
                f"examples: {self._difference(*ours[odd[0]], *expected, other.title)}."
            )

    def _difference(
        self, run: ScoredRun, ours: dict[str, ExampleSet], other: ScoredRun, theirs: dict[str, ExampleSet], title: str
    ) -> str:
        if ours.keys() != theirs.keys():
            return f"it has the environments {_some(ours)}, and {title} has {_some(theirs)}"
        env = next(env for env in ours if ours[env].match(theirs[env]) == Match.DIFFERENT)
        if set(run.classes).isdisjoint(other.classes):
            return f"its classes are named {_some(run.classes)}, and those of {title} {_some(other.classes)}"
        if not (ours[env].digest and theirs[env].digest):
            mine, other_counts = Counter(dict(ours[env].counts)), Counter(dict(theirs[env].counts))
            name = next(name for name in mine | other_counts if mine[name] != other_counts[name])
            return f"in {env}, it has {mine[name]:,} examples of {name!r}, and {title} has {other_counts[name]:,}"
        labels, other_labels = (
            dict(zip(id_texts(ids[TESTED][env]), names[TESTED][env], strict=True))
            for ids, names in (_ids_and_classes(self._results, each, self._data) for each in (run, other))
        )
        found = {
            f"that {title} lacks": [name for name in labels if name not in other_labels],
            f"of {title} that it lacks": [name for name in other_labels if name not in labels],
            "with another label": [name for name in labels if other_labels.get(name, labels[name]) != labels[name]],
        }
        clauses = [f"{len(ids):,} {what} ({_some(ids)})" for what, ids in found.items() if ids]
        advice = "`analysis.predictions` gives a sweep's ids and labels"
        return f"in {env}, the ids include {' and '.join(clauses)}. {advice}"


def tested_examples(spec: StoredSpec, environments: Sequence[str]) -> dict[str, object]:
    """All in a spec, besides the seed, that decides what a test score is of, by the words in which a note names it."""
    shares = [spec.settings.get(name) for name in ("oracle_fraction", "unlabelled_fraction")]
    return {
        "its content": spec.data_identity,
        "its test environments": sorted(environments),
        # A random part depends on the order of the rows.
        "the part of them that is scored": (shares, spec.sorts_rows) if any(shares) else None,
        "the classes among which it is predicted": spec.settings.get("test_classes"),
    }


def _spec_digest(column: Column, row: Row) -> str:
    """Everything in the spec, besides the seed, that decides which examples this row is scored on."""
    if not (spec := column.spec):
        return ""
    if row.split == "ood_test":
        return repr(tested_examples(spec, row.environments or spec.test_envs))
    if row.split == "ood_valid":
        classes = spec.settings.get("test_classes")
        return repr([spec.data_identity, row.environments or spec.valid_envs, spec.test_envs, classes])
    is_halved = row.split == "id_valid" and any(run.refits for run in column.runs)
    split = spec.train_envs, spec.copies, spec.valid_fraction
    return repr([spec.data_identity, spec.sorts_rows, *split, spec.eval_augment, is_halved])


def _group_sizes(run: ScoredRun, row: Row) -> Iterator[tuple[str, tuple[float, ...]]]:
    if row.parts != Parts.ENVIRONMENTS:
        for split in [row.split, "id_train"] if row.reduction == Reduction.WEIGHTED else [row.split]:
            parts = run.scores.get(row.parts.entry(split), {})
            yield split, tuple(sorted(each["n"] for name, each in parts.items() if name in (row.environments or parts)))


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


def _some(names: Collection[str], most: int = 4) -> str:
    return ", ".join(map(repr, list(names)[:most])) + ", ..." * (len(names) > most)
