"""Make MLflow agree with the results folder: one run per key, one value per step, a true status, and the table."""

import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple, get_args

from mlflow import MlflowClient

from ...datasets.core.options import digest
from ...trainables.metrics import Metrics
from ...trainables.store.files import ResultsError, write_atomically
from ...trainables.store.launches import Launch, PlannedRun
from ...trainables.store.records import Outcome, State
from ...trainables.store.results import Results
from .addresses import create_own_store, experiment_name, uses_own_store
from .pages import ALL_RUNS, LOCAL_MARK, TABLE, Pages
from .run_content import SOURCE, SUMMARY_SOURCE, Placement, Role, RunContent, start_time, training_run
from .store import SYNCED, ExperimentStore
from .table_content import HAS_REPORT, REPORT, TABLE_KEY, Table, report_page

MAX_RUNS = 1000
"""Of a sweep's training runs in the folder's own store. Even listing them takes MLflow's client seconds."""
RUNS_AT_A_TIME = 30
"""What a short pass adds to the folder's own store. A tiny run takes longer to add than to train."""
PROGRESS_SECONDS, LONGEST_REST_SECONDS = 5, 60
NOT_MIRRORED, OUTCOMES = (State.PENDING, State.DAMAGED), get_args(Outcome)


class ListedRun(NamedTuple):
    entry: PlannedRun
    current: bool
    """Whether its sweep's latest launch lists it."""
    metrics: Metrics
    """Those of the last launch that listed it."""


@dataclass(frozen=True)
class Sweep:
    launch: Launch
    """The latest."""
    runs: dict[str, ListedRun]
    """Of all its launches."""
    first_launched: float


class Mirror:
    def __init__(self, results: Results, uri: str, sweep_name: str | None, on_progress: Callable[[], None]) -> None:
        """The named sweep goes first. `on_progress` is called after each small piece of work."""
        self.results, self.uri, self.sweep_name, self.on_progress = results, uri, sweep_name, on_progress
        self.own_store = uses_own_store()
        if self.own_store:
            create_own_store(results)
        with results.lock("mlflow"):
            self.client, self.folder_id = MlflowClient(uri), self._folder_id()
        self.sweeps: dict[str, Sweep] = {}
        self.experiments: dict[str, SweepMirror] = {}
        self.rest_seconds = 0.0
        """A pause after the last pass that leaves nine tenths of a core to training."""
        self._launches_seen: object = None
        self._latest: SweepMirror | None = None
        self._progress_said = time.monotonic()

    def sync(self, short: bool = False) -> None:
        """One pass. An error in one run or experiment stops no other, and is raised at the end.

        A short one may leave training runs out, but it too corrects the tables and every run that MLflow has.
        """
        errors: list[Exception] = []
        began, room = time.process_time(), RUNS_AT_A_TIME if short and self.own_store else sys.maxsize

        @contextmanager
        def isolated() -> Iterator[None]:
            try:
                yield
            except Exception as error:
                errors.append(error)
                # This raises too if the whole store is down, so that the rest do not each wait for a timeout.
                self.client.search_experiments(max_results=1)

        with self.results.lock("mlflow"):
            self._read_launches()
            folder = self.results.runs_folder
            present = set(os.listdir(folder)) if folder.exists() else set()
            for name, sweep in self.sweeps.items():
                with isolated():
                    self._latest = experiment = self.experiments.get(name) or self._open(name)
                    experiment.read(sweep, present)
                    room -= experiment.write(room, isolated, self.on_progress)
        self.rest_seconds = min(9 * (time.process_time() - began), LONGEST_REST_SECONDS)
        if errors:
            raise errors[0]

    def read_own_scores_again(self) -> None:
        """A launch stores the values of a user's metrics after their runs have finished."""
        for name, experiment in self.experiments.items():
            if name in self.sweeps and self.sweeps[name].launch.own_metrics:
                experiment.states = {}

    @property
    def left_out(self) -> int:
        """The runs that the last pass left for a later one."""
        return sum(each.left_out for name, each in self.experiments.items() if name in self.sweeps)

    def progress_line(self) -> str:
        """Empty, except once in a few seconds."""
        if time.monotonic() < self._progress_said + PROGRESS_SECONDS or not (self._latest and self._latest.left):
            return ""
        self._progress_said = time.monotonic()
        return f"MLflow: {self._latest.left:,} runs of {self._latest.sweep.launch.name!r} to go"

    def add_report(self, name: str) -> None:
        """Only `shiftsweep ui` does this, because the figures take seconds."""
        experiment = self.experiments[name]

        def tags() -> dict[str, str]:
            return self.client.get_run(experiment.table_run_id).data.tags

        if not experiment.table.has_values or (before := tags()).get(HAS_REPORT):
            return
        page = report_page(self.results, experiment.sweep.launch)
        with self.results.lock("mlflow"):
            # A launch may have changed the table meanwhile.
            if tags().get(SYNCED) == before.get(SYNCED):
                experiment.store.upload(experiment.table_run_id, REPORT, page)
                self.client.set_tag(experiment.table_run_id, HAS_REPORT, "yes")

    def _open(self, name: str) -> "SweepMirror":
        artifacts = self.results.mlflow_artifacts if self.own_store else None
        store = ExperimentStore(self.client, experiment_name(name, self.uri), self.folder_id, artifacts)
        self.experiments[name] = SweepMirror(self.results, store, MAX_RUNS if self.own_store else sys.maxsize)
        return self.experiments[name]

    def _folder_id(self) -> str:
        """The path tells a folder from its copy, and the token tells it from the same path on another machine."""
        if self.own_store:
            return LOCAL_MARK
        token = self.results.mlflow_token
        if not token.exists():
            write_atomically(token, secrets.token_hex(8).encode())
        return digest([token.read_text(), str(self.results.root)])

    def _read_launches(self) -> None:
        seen = sorted((entry.name, entry.inode()) for entry in os.scandir(self.results.launches_folder))
        if seen == self._launches_seen:
            return
        sweeps: dict[str, Sweep] = {}
        for launch in self.results.launches():
            earlier, metrics = sweeps.get(launch.name) or Sweep(launch, {}, launch.launched), launch.metrics
            runs = {key: listed._replace(current=False) for key, listed in earlier.runs.items()}
            # A search's winner is listed as a trial too, and the table shows it.
            for entry in sorted(launch.runs, key=lambda entry: not entry.searching):
                runs[entry.key] = ListedRun(entry, True, metrics)
            sweeps[launch.name] = Sweep(launch, runs, earlier.first_launched)
        self._launches_seen = seen
        self.sweeps = dict(sorted(sweeps.items(), key=lambda item: item[0] != self.sweep_name))


class SweepMirror:
    """One sweep's experiment. `read` works out from the folder what it should hold, and `write` makes it so."""

    sweep: Sweep
    table: Table

    def __init__(self, results: Results, store: ExperimentStore, max_runs: int) -> None:
        self.results, self.store, self.max_runs = results, store, max_runs
        self.pages = Pages(store.id, store.folder_id[:8])
        self.states: dict[str, State] = {}
        self.table_run_id = ""
        """Empty until the table is in MLflow."""
        self.left = self.left_out = 0
        """The runs that this pass has yet to write, and those that it had no room for."""
        self._summary_runs: dict[str, RunContent] = {}
        self._training_runs: dict[str, RunContent] = {}
        self._placements: dict[str, Placement] = {}
        self._listing_hash = self._written = ""
        self._start_time = self.pages.created(store.tags())
        """Columns are dated from it. It must stay, since a run with another date is a new run."""

    def first_page(self) -> str:
        """Until the table has a number, the curves are all that there is to see."""
        return self.pages.page(TABLE if self.table.has_values else ALL_RUNS)

    def read(self, sweep: Sweep, present: set[str]) -> None:
        # Only a launch changes a finished run.
        known = self.states if self.states and sweep is self.sweep else {}
        states = dict.fromkeys(sweep.runs, State.PENDING)
        for key in states.keys() & present:
            states[key] = known[key] if known.get(key) in OUTCOMES else self.results.state(key)
        if states == known:
            self._read_runs([key for key in self._training_runs if states[key] == State.RUNNING])
            return
        if not self._start_time:
            # Runs that were imported, or that another sweep trained, are older than the first launch.
            started = [key for key, state in states.items() if state not in NOT_MIRRORED]
            starts = [start_time(self.results.status(key)) for key in started[:MAX_RUNS]]
            self._start_time = min([int(sweep.first_launched * 1000), *starts])
        self.table = Table(self.results, sweep.launch, states, self._start_time)
        self._summary_runs, self._placements = self.table.contents(self.pages.mark)
        self.sweep, self.states, self._training_runs = sweep, states, {}
        self._listing_hash = digest([sweep.launch.id, states])

        def rank(key: str) -> tuple[bool, bool, int]:
            return key not in self._placements, not sweep.runs[key].current, sweep.runs[key].entry.seed

        # Among the runs that have not started too, so that the choice does not change with each that does.
        self._read_runs([key for key in sorted(states, key=rank)[: self.max_runs] if states[key] not in NOT_MIRRORED])

    def write(
        self, room: int, isolated: Callable[[], AbstractContextManager[None]], on_progress: Callable[[], None]
    ) -> int:
        """Add at most `room` training runs. Returns how many."""
        self.left = self.left_out = 0
        store, contents = self.store, self._summary_runs | self._training_runs
        state = digest([self._listing_hash, [each.values_hash + each.tags_hash for each in contents.values()]])
        if state == self._written:
            return 0
        # Listing an experiment's runs takes a hundredth of a second each, so that is left out if it can be.
        if run_id := store.holds(state):
            self._describe(run_id)
            self._written = state
            return 0
        store.begin()
        written: set[str] = set()

        def write_one(key: str, content: RunContent) -> None:
            with isolated():
                # Analysis reports a damaged file, and the next launch repairs it.
                with suppress(ResultsError):
                    store.write(key, content)
                written.add(key)
            on_progress()

        store.read(SUMMARY_SOURCE, on_progress)
        # The page is worth showing before the parts of its averages are there.
        parts = {key: content for key, content in self._summary_runs.items() if content.parent}
        for key, content in self._summary_runs.items():
            if key not in parts:
                write_one(key, content)
        self._describe(store.runs[TABLE_KEY].id)
        for key, content in parts.items():
            write_one(key, content)
        store.read(SOURCE, on_progress)
        # A run that is in MLflow stays true, even if it would not be chosen now.
        others = [key for key in store.runs if key not in contents]
        kept = {key: self._content(key) for key in others if self.states.get(key, State.PENDING) not in NOT_MIRRORED}
        runs, added = self._training_runs | kept, 0
        self.left = len(runs)
        for key in sorted(runs, key=lambda key: (store.lacks(key), not runs[key].growing)):
            if (lacked := store.lacks(key)) and added >= room:
                self.left_out += 1
            else:
                write_one(key, runs[key])
                added += lacked and not store.lacks(key)
                self.left -= 1
        for key in others:
            if key not in kept:
                store.retire(key)
                on_progress()
        if written == {*contents, *kept}:
            store.end(state, self.table_run_id)
            self._written = state
        return added

    def _read_runs(self, keys: list[str]) -> None:
        for key in keys:
            content = self._content(key)
            # One that has finished since the table was read waits for the next pass, which gives it its step there.
            if content.growing or self.states[key] != State.RUNNING:
                self._training_runs[key] = content

    def _content(self, key: str) -> RunContent:
        entry, current, metrics = self.sweep.runs[key]
        if entry.searching or not current:
            placement = Placement(Role.SEARCH if entry.searching else Role.SUPERSEDED, TABLE_KEY)
        else:
            role = Role.NOT_SELECTED if self.table.exists else Role.PLANNED
            placement = self._placements.get(key) or Placement(role, TABLE_KEY)
        return training_run(self.results, entry, metrics, placement, self.table.only_dataset)

    def _describe(self, table_run_id: str) -> None:
        held, remark = self.store.tags(), ""
        if (total := len(self.states)) > self.max_runs:
            remark = f"The table is of all runs, but MLflow may list only {self.max_runs:,} of the {total:,}."
        for name, value in self.pages.tags(self.table, table_run_id, held, remark).items():
            if held.get(name) != value:
                self.store.client.set_experiment_tag(self.store.id, name, value)
        self.table_run_id = table_run_id
