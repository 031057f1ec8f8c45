"""What one sweep brings to a table, and the same under other labels."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ...trainables.store.launches import Launch, PlannedRun
from .columns import Column, titled
from .runs import ScoredRun
from .soups import soup_of


@dataclass(frozen=True)
class SweepPart:
    launch: Launch
    all_settings: tuple[Column, ...]
    columns: tuple[Column, ...]
    """Those that its own rule selected."""
    selected_on: str | None

    @property
    def name(self) -> str:
        return self.launch.name

    @property
    def labels(self) -> set[tuple[str, str]]:
        """Each dataset, with its variant, and each algorithm on it."""
        return {(column.data.dataset, column.algorithm) for column in self.columns}

    def on(self, dataset: str) -> list[Column]:
        return [column for column in self.columns if column.data.dataset == dataset]

    def without(self, labels: set[tuple[str, str]]) -> "SweepPart":
        def kept(columns: tuple[Column, ...], also: Collection[str] = ()) -> tuple[Column, ...]:
            return tuple(
                each for each in columns if (each.data.dataset, each.algorithm) not in labels or each.algorithm in also
            )

        columns = kept(self.columns)
        # A soup's caption depends on the settings that it averages.
        all_settings = kept(self.all_settings, {soup.algorithm for soup in map(soup_of, columns) if soup})
        runs = [run for run in self.launch.runs if (titled(run.dataset, run.variant), run.algorithm) not in labels]
        launch = self.launch.model_copy(update={"runs": runs})
        return replace(self, launch=launch, all_settings=all_settings, columns=columns)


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

    def _labels(self, labelled: Column | PlannedRun) -> dict[str, Any]:
        return {
            "dataset": self.datasets.get(labelled.dataset, labelled.dataset),
            "algorithm": self.algorithms.get(labelled.algorithm, labelled.algorithm),
            "held_out": labelled.held_out or self.held_out.get(titled(labelled.dataset, labelled.variant)),
        }

    def _launch(self, launch: Launch) -> Launch:
        changes: dict[str, Any] = {
            "runs": [run.model_copy(update=self._labels(run)) for run in launch.runs],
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
