"""Make MLflow agree with the results folder: one run per key, one value per step, a true status, and the table."""

import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from mlflow.entities import Experiment

from ...datasets.core.options import digest
from ...trainables.store.files import ResultsError, write_atomically
from ...trainables.store.results import Results
from .addresses import experiment_name
from .experiments import open_experiment
from .listing import ListedSweep, list_sweeps
from .local_store import LocalStore
from .run_store import FOLDER, RunStore, StoredRun
from .sweep_mirror import SweepMirror, start_time
from .views import LOCAL_MARK, Views

PROGRESS_SECONDS = 5


class Mirror:
    def __init__(self, results: Results, uri: str, sweep_name: str | None, on_progress: Callable[[], None]) -> None:
        self.results, self.uri, self.sweep_name, self.on_progress = results, uri, sweep_name, on_progress
        self.own_store = not os.environ.get("MLFLOW_TRACKING_URI")
        self.experiments: dict[str, SweepMirror] = {}
        self.sweeps: dict[str, ListedSweep] = {}
        self.launches_seen: object = None
        self.last_writer_seen, self.is_last_writer = "", False
        self.done, self.total, self.progress_said = 0, 0, time.monotonic()
        self.table_seconds = 0.0
        """What the last pass spent on tables."""
        with results.lock("mlflow"):
            mark = self._mark_as_last_writer
            self.store = LocalStore(results, mark) if self.own_store else RunStore(uri, mark)
            self.client, self.folder_id = self.store.client, self._folder_id()

    def sync(self) -> None:
        with self.results.lock("mlflow"):
            self._notice_other_writers()
            self._read_launches()
            folder = self.results.runs_folder
            present = set(os.listdir(folder)) if folder.exists() else set()
            started = {name: [key for key in sweep.runs if key in present] for name, sweep in self.sweeps.items()}
            self.done, self.total, self.table_seconds = 0, sum(map(len, started.values())), 0
            errors: list[Exception] = []
            for name, keys in started.items():
                with self._isolated(errors):
                    self._sync_sweep(name, keys, errors)
            if errors:
                raise errors[0]

    def forget_own_scores(self) -> None:
        """A launch stores the values of a user's metrics after their runs have finished."""
        for name, sweep in self.sweeps.items():
            if sweep.launch.own_metrics:
                self.experiments.pop(name, None)

    def progress_line(self) -> str:
        """Empty, except once in a few seconds."""
        if time.monotonic() < self.progress_said + PROGRESS_SECONDS:
            return ""
        self.progress_said = time.monotonic()
        return f"MLflow: {self.done:,} of {self.total:,} runs"

    def _sync_sweep(self, name: str, started: list[str], errors: list[Exception]) -> None:
        if name not in self.experiments:
            self.experiments[name] = self._open_experiment(name)
        experiment, sweep, began = self.experiments[name], self.sweeps[name], time.monotonic()
        with self._isolated(errors):
            experiment.sync_table(sweep, started, self.on_progress)
        self.table_seconds += time.monotonic() - began
        with self.store.many_writes():
            for key in started:
                self.done += 1
                if not experiment.is_up_to_date(sweep.runs[key]):
                    # Analysis reports a damaged file, and the next launch repairs it.
                    with self._isolated(errors), suppress(ResultsError):
                        experiment.sync_run(sweep.runs[key])
                    self.on_progress()

    @contextmanager
    def _isolated(self, errors: list[Exception]) -> Iterator[None]:
        """An error in one run or experiment must not stop the others from being mirrored."""
        try:
            yield
        except Exception as error:
            errors.append(error)
            # This raises too if the whole store is down, so that the rest do not each wait for a timeout.
            self.client.search_experiments(max_results=1)

    def _folder_id(self) -> str:
        """The path tells a folder from its copy, and the token tells it from the same path on another machine."""
        if self.own_store:
            return LOCAL_MARK
        token = self.results.mlflow_token
        if not token.exists():
            write_atomically(token, secrets.token_hex(8).encode())
        return digest([token.read_text(), str(self.results.root)])

    def _is_ours(self, run: StoredRun) -> bool:
        return self.own_store or run.tags.get(FOLDER) == self.folder_id

    def _started_with_ours(self, run: StoredRun) -> bool:
        """A folder that was moved, or mirrored without that tag, knows its runs by when they started."""
        with suppress(ResultsError, KeyError):
            return run.start_time == start_time(self.results.status(run.tags["key"]))
        return False

    def _notice_other_writers(self) -> None:
        """What is remembered of the store holds only if no other mirror has written since."""
        file = self.results.mlflow_last_writer
        last_writer, self.is_last_writer = file.read_text() if file.exists() else "", False
        if last_writer != self.last_writer_seen:
            self.experiments.clear()
            self.last_writer_seen = last_writer

    def _mark_as_last_writer(self) -> None:
        """Call before changing runs, so that other mirrors read the store again."""
        if not self.is_last_writer:
            self.last_writer_seen, self.is_last_writer = f"{os.getpid()} {time.time_ns()}", True
            write_atomically(self.results.mlflow_last_writer, self.last_writer_seen.encode(), durable=False)

    def _read_launches(self) -> None:
        seen = sorted((entry.name, entry.inode()) for entry in os.scandir(self.results.launches_folder))
        if seen != self.launches_seen:
            self.launches_seen = seen
            # The running sweep goes first; the others are only checked for gaps.
            self.sweeps = dict(sorted(list_sweeps(self.results).items(), key=lambda item: item[0] != self.sweep_name))

    def _open_experiment(self, name: str) -> SweepMirror:
        def is_renamed(experiment: Experiment) -> bool:
            if not self.own_store or experiment.name in self.sweeps:
                return False
            keys = {run.key for run in self.store.runs_in(experiment.experiment_id)}
            return bool(keys) and keys <= self.sweeps[name].runs.keys()

        location = self.results.mlflow_artifacts.as_uri() if self.own_store else None
        experiment_id = open_experiment(self.client, experiment_name(name, self.uri), location, is_renamed)
        found, runs = [], {}
        for run in self.store.runs_in(experiment_id):
            found.append(run)
            self.on_progress()
        for run in sorted(found, key=lambda run: not self._is_ours(run)):
            if run.key not in runs:
                if self._is_ours(run) or self._started_with_ours(run):
                    runs[run.key] = run
            elif self._is_ours(run):
                self._mark_as_last_writer()
                self.client.delete_run(run.id)
        return SweepMirror(self.results, self.store, Views(experiment_id, self.folder_id[:8]), self.folder_id, runs)
