"""Several sweeps in one table.

Each sweep selects by its own rule first. Joining then only changes labels, so that columns share a dataset's label
only if they have the same test data, and an algorithm's only if they are the same runs.
"""

import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations, permutations
from typing import Any

from ...datasets.core.options import digest
from ...trainables.store.files import ResultsError
from ...trainables.store.launches import Launch, PlannedRun, StoredRange
from ...trainables.store.results import Results
from .columns import Column, SweepPart, grouped, short_names, titled, unique
from .examples import tested_examples
from .launches import JoinedLaunch, not_found, sweeps_of
from .notes import DETAIL, METHOD, WARNING, Note, note
from .runs import ScoredRun

TestData = dict[str, object]
"""What must agree for two sweeps to share a dataset, by the words in which a note names it."""


@dataclass(frozen=True)
class Relabelling:
    datasets: Mapping[str, str] = field(default_factory=dict)
    algorithms: Mapping[str, str] = field(default_factory=dict)
    held_out: Mapping[str, str] = field(default_factory=dict)
    """By dataset with its variant: its one test environment, where another sweep holds out each in turn."""

    def __call__(self, part: SweepPart) -> SweepPart:
        all_settings, columns = (
            tuple(replace(column, runs=tuple(map(self._run, column.runs)), **self._labels(column)) for column in each)
            for each in (part.all_settings, part.columns)
        )
        return replace(part, launch=self._launch(part.launch), all_settings=all_settings, columns=columns)

    def _run(self, run: ScoredRun) -> ScoredRun:
        if run.soup and (algorithm := self.algorithms.get(run.soup.algorithm)):
            return replace(run, soup=run.soup.model_copy(update={"algorithm": algorithm}))
        return run

    def _names(self, labelled: Column | PlannedRun | StoredRange) -> dict[str, Any]:
        return {
            "dataset": self.datasets.get(labelled.dataset, labelled.dataset),
            "algorithm": self.algorithms.get(labelled.algorithm, labelled.algorithm),
        }

    def _labels(self, labelled: Column | PlannedRun) -> dict[str, Any]:
        held_out = labelled.held_out or self.held_out.get(titled(labelled.dataset, labelled.variant))
        return self._names(labelled) | {"held_out": held_out}

    def _launch(self, launch: Launch) -> Launch:
        changes: dict[str, Any] = {
            "runs": [run.model_copy(update=self._labels(run)) for run in launch.runs],
            "ranges": [each.model_copy(update=self._names(each)) for each in launch.ranges],
            "baseline": self.algorithms.get(launch.baseline or "", launch.baseline),
        }
        if published := launch.published:
            values = {name: _renamed(each, self.algorithms) for name, each in published.values.items()}
            changes["published"] = published.model_copy(update={"values": _renamed(values, self.datasets)})
        if protocol := launch.protocol:
            algorithms = _renamed(protocol.algorithms, self.algorithms)
            benchmarks = _renamed(protocol.benchmarks, self.datasets)
            changes["protocol"] = protocol.model_copy(update={"algorithms": algorithms, "benchmarks": benchmarks})
        return launch.model_copy(update=changes)


def _renamed(by_label: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {names.get(label, label): value for label, value in by_label.items()}


@dataclass(frozen=True)
class Join:
    launch: Launch
    """Its runs have the new labels."""
    parts: tuple[SweepPart, ...]
    separated: tuple[tuple[str, str], ...] = ()
    """Each dataset that has a label for each version of it, with what differs."""
    shared: tuple[str, ...] = ()
    """The algorithms whose runs are in several sweeps, and are shown once."""
    unshown: tuple[str, ...] = ()
    """The methods that the user left out."""

    def only(self, labels: Sequence[str], baseline: str | None) -> "Join":
        """A label is an algorithm's, or the title of one of its settings. A baseline that was asked for stays too."""
        known = unique(name for column in self.columns for name in (column.algorithm, column.title))
        wanted = [unicodedata.normalize("NFC", label) for label in labels]
        for label in wanted:
            if label not in known:
                raise not_found("method", label, known)
        if baseline:
            # It may be a column that is yet to be added, such as `ERM + temperature (lr=0.1)`.
            wanted += [baseline] if baseline in known else [each for each in known if baseline.startswith(f"{each} + ")]

        def is_wanted(column: Column) -> bool:
            return column.algorithm in wanted or column.title in wanted

        def narrowed(part: SweepPart) -> SweepPart:
            kept = tuple(filter(is_wanted, part.columns))
            others = {(titled(run.dataset, run.variant), run.algorithm) for run in part.launch.runs}
            return replace(part, columns=kept).without(others - {(each.data.dataset, each.algorithm) for each in kept})

        unshown = unique(column.title for column in self.columns if not is_wanted(column))
        return replace(self, parts=tuple(map(narrowed, self.parts)), unshown=tuple(unshown))

    @property
    def columns(self) -> list[Column]:
        return _side_by_side([column for part in self.parts for column in part.columns])

    @property
    def all_settings(self) -> list[Column]:
        return _side_by_side([column for part in self.parts for column in part.all_settings])


def join(results: Results, launch: Launch, parts: Sequence[SweepPart]) -> Join:
    """`parts` are those of `sweeps_of(launch)`."""
    if len(parts) == 1:
        return Join(parts[0].launch, tuple(parts))
    parts, separated = _separate_datasets(results, [_held_out_like(part, parts) for part in parts])
    parts, shared = _separate_algorithms(parts)
    merged = JoinedLaunch.of([part.launch for part in parts]).model_copy(update={"sweeps": sweeps_of(launch)})
    return Join(merged, tuple(parts), tuple(separated), tuple(shared))


def _side_by_side(columns: list[Column]) -> list[Column]:
    order = {data: position for position, data in enumerate(dict.fromkeys(column.data for column in columns))}
    return sorted(columns, key=lambda column: order[column.data])


def _test_envs(columns: Sequence[Column]) -> list[str]:
    return sorted({env for column in columns for run in column.runs for env in run.scores.get("ood_test", ())})


def _held_out_like(part: SweepPart, parts: Sequence[SweepPart]) -> SweepPart:
    """A sweep with one test environment stands under it, where another sweep holds out each in turn."""
    in_turn = {column.data.dataset for other in parts for column in other.columns if column.held_out}
    tested = {name: _test_envs([column for column in part.on(name) if not column.held_out]) for name in in_turn}
    return Relabelling(held_out={name: envs[0] for name, envs in tested.items() if len(envs) == 1})(part)


def _test_data(results: Results, part: SweepPart, dataset: str) -> TestData:
    """It leaves out what is not known. Imported predictions are checked later, by their examples."""
    columns = part.on(dataset)
    facts: TestData = {"the program that split it": part.launch.is_imported}
    records = (results.record(run.key) for column in columns for run in column.scored)
    if part.launch.imported_from or not (record := next(records, None)):
        return facts
    tested = tested_examples(record.spec, _test_envs([column for column in columns if not column.held_out]))
    return facts | tested | {"its options": digest(record.spec.dataset.to_json())}


def _differences(first: TestData, second: TestData) -> list[str]:
    return [what for what in first if what in second and first[what] != second[what]]


def _separate_datasets(results: Results, parts: list[SweepPart]) -> tuple[list[SweepPart], list[tuple[str, str]]]:
    """Each version of a dataset is labelled with the first sweep that has it."""
    renamed: dict[str, dict[str, str]] = {part.name: {} for part in parts}
    separated = {}
    for dataset in dict.fromkeys(column.data.dataset for part in parts for column in part.columns):
        users = {part.name: _test_data(results, part, dataset) for part in parts if part.on(dataset)}
        versions: dict[str, str] = {}
        for name in sorted(users, key=lambda name: -len(users[name])):
            same = (first for first in versions.values() if not _differences(users[name], users[first]))
            versions[name] = next(same, name)
        if len(firsts := list(dict.fromkeys(versions.values()))) > 1:
            label = next(column.dataset for part in parts for column in part.on(dataset))
            separated[label] = _differences(users[firsts[0]], users[firsts[1]])[0]
            for name, first in versions.items():
                renamed[name].setdefault(label, f"{label} [{first}]")
    parts = [Relabelling(datasets=renamed[part.name])(part) for part in parts]
    _refuse_other_holding_out(parts)
    return parts, list(separated.items())


def _refuse_other_holding_out(parts: list[SweepPart]) -> None:
    for in_turn, fixed in permutations(parts, 2):
        for dataset in dict.fromkeys(column.data.dataset for column in in_turn.columns if column.held_out):
            if len(tested := _test_envs([column for column in fixed.on(dataset) if not column.held_out])) > 1:
                raise ResultsError(
                    f"{dataset} cannot be compared: {in_turn.name} has a model for each held-out environment, and "
                    f"{fixed.name} tests one model on {len(tested)} environments. In a file of predictions, a column "
                    "held_out names the test environment of each row's model, and is left out if one model has several."
                )


def _shown_runs(part: SweepPart, dataset: str, algorithm: str) -> set[object]:
    columns = [column for column in part.on(dataset) if column.algorithm == algorithm]
    return {(column.held_out, run.seed, run.key, run.step) for column in columns for run in column.runs}


def _separate_algorithms(parts: list[SweepPart]) -> tuple[list[SweepPart], list[str]]:
    """Runs that several sweeps have under one label are shown once. Any other label in common names its sweep."""
    clashing: set[str] = set()
    repeats: dict[str, set[tuple[str, str]]] = {part.name: set() for part in parts}
    for first, second in combinations(parts, 2):
        for label in first.labels & second.labels:
            ours, theirs = _shown_runs(first, *label), _shown_runs(second, *label)
            if ours >= theirs or ours < theirs:
                repeats[second.name if ours >= theirs else first.name].add(label)
    parts = [part.without(repeats[part.name]) for part in parts]
    for first, second in combinations(parts, 2):
        clashing |= {algorithm for _, algorithm in first.labels & second.labels}
        if bool(first.launch.imported_from) != bool(second.launch.imported_from):
            clashing |= {algorithm for _, algorithm in first.labels} & {algorithm for _, algorithm in second.labels}
    shared = sorted({algorithm for labels in repeats.values() for _, algorithm in labels})
    return [
        Relabelling(algorithms={name: f"{name} [{part.name}]" for name in clashing})(part) for part in parts
    ], shared


def join_notes(joined: Join, columns: Sequence[Column]) -> Iterator[Note]:
    for dataset, what in joined.separated:
        yield note("separated", WARNING, dataset=dataset, what=what)
    datasets = {part.name: {column.dataset for column in part.columns} for part in joined.parts if part.columns}
    for part in joined.parts if len(datasets) > 1 and not joined.separated else ():
        others = {dataset for name, each in datasets.items() if name != part.name for dataset in each}
        if part.columns and others.isdisjoint(own := datasets[part.name]):
            yield note("no_shared_dataset", WARNING, part.columns, sweep=part.name, datasets=sorted(own))
    if joined.unshown:
        yield note("unshown", METHOD, names=joined.unshown)
    if joined.shared:
        yield note("shared_runs", DETAIL, algorithms=joined.shared)
    if len(by_seeds := grouped((len(column.runs), column) for column in columns)) > 1:
        yield note("seed_counts", DETAIL, counts=[(n, short_names(same, columns)) for n, same in by_seeds.items()])
    for part in joined.parts:
        if part.columns and (file := part.launch.imported_from):
            sweep = part.name if len(datasets) > 1 else None
            yield note("imported_predictions", METHOD, part.columns, sweep=sweep, file=file)
