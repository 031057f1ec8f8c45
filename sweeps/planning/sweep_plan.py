"""The runs of a sweep, as far as they are known. A search adds its trials, and then its winner."""

from dataclasses import replace

from ...trainables.store.results import Results
from .data_sources import DataSources
from .derived import with_parents
from .expansion import ExpandedSweep
from .runs import Run, RunTemplate
from .search import Search
from .soups import soups_of


class SweepPlan:
    def __init__(self, sweep: ExpandedSweep, data: DataSources, results: Results) -> None:
        self.file, self.data, self.results = sweep.file, data, results
        self._templates, self._order = sweep.templates, sweep.order
        self._fixed_runs = self._seeded(sweep.templates)
        self.searches = [Search(space, self.file.header, data, results) for space in sweep.spaces]

    def runs(self) -> list[Run]:
        """The searches' trials, then `reported()`."""
        trials = {trial.key: search.run_at(trial.point) for search in self.searches for trial in search.trials}
        return [*trials.values(), *self.reported()]

    def reported(self) -> list[Run]:
        """The runs that a table needs."""
        winners = [winner for search in self.searches if (winner := search.winner())]
        if not winners:
            return self._fixed_runs

        def position(template: RunTemplate) -> int:
            return self._order.index((template.labels.dataset, template.labels.algorithm))

        return self._seeded(sorted(self._templates + winners, key=position))

    def open_searches(self) -> list[Search]:
        return [search for search in self.searches if search.open]

    def unfinished(self) -> list[Run]:
        """One reported run for each key that has no record."""
        runs: dict[str, Run] = {}
        for run in self.reported():
            runs.setdefault(run.key, run)
        return [run for key, run in runs.items() if not self.results.outcome(key)]

    def work(self) -> list[Run]:
        """`unfinished()`, and for each open search an example of what its winner will be."""
        examples = [self.data.run(search.space.example, search.options.seed) for search in self.open_searches()]
        return self.unfinished() + examples

    def has_work(self) -> bool:
        return bool(self.open_searches()) or any(not self.results.outcome(run.key) for run in self.reported())

    def _seeded(self, templates: list[RunTemplate]) -> list[Run]:
        """Ordered so that each column has its first seed before any has its second."""
        seeds = self.file.header.seeds
        runs = [self.data.run(each, seed) for seed in seeds for each in templates if each.seed in (None, seed)]
        return [
            replace(run, code=run.code | self.data.code.of_transforms(run.spec.settings.adapt))
            if run.spec.parents
            else run
            for run in with_parents(runs) + soups_of(self.file, runs)
        ]


def prepare_data(sweep: ExpandedSweep, data: DataSources, results: Results) -> None:
    """Download and decode each dataset that has something left to train. A finished sweep needs no data."""
    for part in sweep.by_dataset():
        if SweepPlan(part, data, results).has_work():
            data.prepare(part.examples[0].dataset)
