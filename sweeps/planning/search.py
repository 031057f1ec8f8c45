"""The stored state of one adaptive search: the points that it has tried, and its winner."""

from pathlib import Path

from ...analysis.summary.runs import has_logits, read_run
from ...analysis.summary.scoring import Scorer
from ...datasets.core.options import digest
from ...trainables.metrics import as_minimized, find, parse_metric
from ...trainables.store.files import Damaged, json_bytes, read_json, write_atomically
from ...trainables.store.launches import Journal, SearchTrial
from ...trainables.store.records import State
from ...trainables.store.results import Results
from ..config.header import Header
from ..config.yaml_input import strip_locations
from .data_sources import DataSources
from .expansion import Point, SearchSpace
from .own_scores import OwnScorer
from .runs import Run, RunTemplate


class Search:
    """Its journal lists the points tried, in order. With the runs' own files, that is all its state."""

    def __init__(self, space: SearchSpace, header: Header, data: DataSources, results: Results) -> None:
        assert header.search is not None and header.num_samples is not None
        self.space, self.data, self.results = space, data, results
        metric = space.example.labels.select or header.search.metric
        self.options, self.budget = header.search.model_copy(update={"metric": metric}), header.num_samples
        self.example = data.run(space.example.for_search(self.options.metric), self.options.seed)
        axes = {name: [axis.word, strip_locations(axis.values)] for name, axis in space.axes.items()}
        self._settings = self.example.spec.settings
        code = self._settings.code_of(self.options.metric) or []
        self.name = digest([self.example.key, axes, self.options.model_dump(), *code])
        self._scorer = Scorer(results)
        self._losses: dict[tuple[str, float], float | None] = {}
        self._runs: dict[str, Run] = {}
        self.journal: list[SearchTrial] = []
        self.reload()

    @property
    def trials(self) -> list[SearchTrial]:
        """The journal may be longer, from a launch with a larger `num_samples`."""
        return self.journal[: self.budget]

    @property
    def open(self) -> bool:
        return len(self.trials) < self.budget or not all(map(self.has_ended, self.trials))

    @property
    def decided(self) -> bool:
        """Every point has been tried. The next launch retries one that failed, but a winner is chosen without it."""
        return len(self.trials) == self.budget and all(
            self.has_ended(trial) or self.results.state(trial.key) == State.FAILED for trial in self.trials
        )

    def has_ended(self, trial: SearchTrial) -> bool:
        return trial.pruned or self.results.record(trial.key) is not None

    def run_at(self, point: Point) -> Run:
        if (name := digest(point)) not in self._runs:
            template = self.space.template(point).for_search(self.options.metric)
            self._runs[name] = self.data.run(template, self.options.seed)
        return self._runs[name]

    def loss(self, key: str) -> float | None:
        """The objective of a trial that trained to its end, turned so that lower is better."""
        if not ((record := self.results.record(key)) and record.scores):
            return None
        if (key, record.finished) not in self._losses:
            self._losses[key, record.finished] = self._loss_of_finished(key)
        return self._losses[key, record.finished]

    def _loss_of_finished(self, key: str) -> float | None:
        """The trial may be that of an earlier search, and older than the metric. Then its logits are scored."""
        metric = self.options.metric
        run = read_run(self.results, self.example.entry().model_copy(update={"key": key, "code": None}))
        name, metrics = parse_metric(metric).metric, self._settings.metrics
        value = find(self._scorer.scores(run, [name]).scores, metric, metrics)
        own = [each for each in self._settings.own_metrics if each.name == name]
        if value is None and own and has_logits(self.results, run):
            value = find(OwnScorer(self.results, own).scores(run)[metrics[name].key], metric, metrics)
        return None if value is None else self.as_loss(value)

    def as_loss(self, value: float) -> float:
        return as_minimized(self.options.metric, value, self._settings.metrics)

    def curve(self, key: str) -> dict[int, float]:
        """A trial's objective, at each step where its curves have one."""
        metric, metrics = self.options.metric, self._settings.metrics
        values = {point.step: find(point.scores, metric, metrics) for point in self.results.history(key)}
        return {step: value for step, value in values.items() if value is not None}

    def winner(self) -> RunTemplate | None:
        if not self.decided:
            return None
        ranks = [
            (loss, number)
            for number, trial in enumerate(self.trials)
            if not trial.pruned and (loss := self.loss(trial.key)) is not None
        ]
        return self.space.template(self.trials[min(ranks)[-1]].point) if ranks else None

    def describe(self) -> str:
        done, example = sum(map(self.has_ended, self.trials)), self.example
        name = " / ".join([example.dataset, *filter(None, [example.held_out]), example.algorithm])
        return f"{name}: a search with {done} of {self.budget} trials done. Its winner then trains on every seed."

    def files(self) -> list[Path]:
        return self.results.journal_files(self.name)

    def reload(self) -> None:
        """Take the journal that has got furthest."""
        journals = []
        for path in self.files():
            try:
                if journal := read_json(path, Journal):
                    journals.append([self._with_current_key(trial) for trial in journal.trials])
            except Damaged as error:
                self.results.skip(path, str(error))
        self.journal = max(journals, key=lambda trials: (sum(map(self.has_ended, trials)), len(trials)), default=[])

    def add(self, point: Point) -> SearchTrial:
        key = self.run_at(point).key
        pruned = any(trial.pruned for trial in self.journal if trial.key == key)
        self.journal.append(SearchTrial(point=point, key=key, pruned=pruned))
        self._save()
        return self.journal[-1]

    def mark_pruned(self, key: str) -> None:
        self.journal = [
            trial.model_copy(update={"pruned": True}) if trial.key == key else trial for trial in self.journal
        ]
        self._save()

    def keep_if_decided(self) -> None:
        if self.decided:
            journal = Journal(trials=self.journal)
            write_atomically(
                self.results.decided_journal_file(self.name, digest(journal.to_json())), json_bytes(journal)
            )

    def _save(self) -> None:
        write_atomically(self.results.journal_file(self.name), json_bytes(Journal(trials=self.journal)))

    def _with_current_key(self, trial: SearchTrial) -> SearchTrial:
        """After a change of default, a point can stand for another run. The old run's score must not choose for it."""
        key = self.run_at(trial.point).key
        return trial if key == trial.key else SearchTrial(point=trial.point, key=key, pruned=False)
