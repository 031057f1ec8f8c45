"""Several sweeps in one table.

Each sweep selects by its own rule first. Joining then only changes labels, so that columns share a dataset's label
only if they have the same test data, and an algorithm's only if they are the same runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, permutations

from ...datasets.core.options import digest
from ...trainables.store.files import ResultsError
from ...trainables.store.launches import Launch, StoredPublished
from ...trainables.store.results import Results
from .columns import Column
from .sweep_parts import Relabelling, SweepPart

TestData = dict[str, object]
"""What must agree for two sweeps to share a dataset, by the words in which a note names it."""


class JoinedLaunch(Launch):
    """It is never stored. Protocols, searches and selection rules belong to its sweeps."""

    sweeps: list[Launch]

    @classmethod
    def of(cls, sweeps: Sequence[Launch]) -> "JoinedLaunch":
        return cls(
            name=" + ".join(sweep.name for sweep in sweeps),
            select=None,
            baseline=sweeps[0].baseline,
            published=_published(sweeps),
            search=None,
            # Values are stored under a hash of the code, so another function of the same name gives none.
            own_metrics={name: metric for sweep in reversed(sweeps) for name, metric in sweep.own_metrics.items()},
            overrides=[],
            runs=[run for sweep in sweeps for run in sweep.runs],
            launched=max(sweep.launched for sweep in sweeps),
            sweeps=list(sweeps),
        )

    @property
    def is_imported(self) -> bool:
        return all(sweep.is_imported for sweep in self.sweeps)


@dataclass(frozen=True)
class Join:
    launch: Launch
    """Its runs have the new labels."""
    parts: tuple[SweepPart, ...]
    separated: tuple[tuple[str, str], ...] = ()
    """Each dataset that has a label for each version of it, with what differs."""
    shared: tuple[str, ...] = ()
    """The algorithms whose runs are in several sweeps, and are shown once."""

    @property
    def columns(self) -> list[Column]:
        return _side_by_side([column for part in self.parts for column in part.columns])

    @property
    def all_settings(self) -> list[Column]:
        return _side_by_side([column for part in self.parts for column in part.all_settings])


def sweeps_of(launch: Launch) -> list[Launch]:
    return launch.sweeps if isinstance(launch, JoinedLaunch) else [launch]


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


def _published(sweeps: Sequence[Launch]) -> StoredPublished | None:
    """A caption names one source, which is that of the first sweep that has one."""
    if not (sources := [sweep.published for sweep in sweeps if sweep.published]):
        return None
    values: dict[str, dict[str, dict[str, list[float]]]] = {}
    for sweep in sweeps:
        if (each := sweep.published) and (each.source, each.ece) == (sources[0].source, sources[0].ece):
            for dataset, algorithm in {(run.dataset, run.algorithm) for run in sweep.runs}:
                if found := each.values.get(dataset, {}).get(algorithm):
                    values.setdefault(dataset, {})[algorithm] = found
    return sources[0].model_copy(update={"values": values})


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
    spec = record.spec
    return facts | {
        "its content": spec.data_identity,
        "its options": digest(spec.dataset.to_json()),
        "its test environments": _test_envs([column for column in columns if not column.held_out]),
        "the part of them that is scored": [spec.settings.get(f"{name}_fraction") for name in ("oracle", "holdout")],
    }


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
