"""Make an MLflow experiment hold given runs, through MLflow's client, and keep what a user added to them."""

import itertools
import json
import math
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Experiment, Metric, Param, Run, RunTag, ViewType

from ...datasets.core.options import digest
from .run_content import (
    COLOR,
    CURVE_PREFIXES,
    DIAGRAMS,
    NAME,
    OWN_PREFIXES,
    PRIVATE,
    SOURCE_TAG,
    SUMMARY_KEY,
    LoggedValue,
    Role,
    RunContent,
    Values,
)

SWEEP = f"{PRIVATE}sweep"
"""On an experiment: a hash of its sweep's name, which needs no quoting in a filter."""
SYNCED = f"{PRIVATE}synced"
"""Written last: the folder's id, and hashes of the values and the tags. If they match, the run needs no work."""
FOLDER = f"{PRIVATE}folder"
"""It tells this results folder's runs from those of others on the same server."""
WRITTEN = f"{PRIVATE}written"
"""It lists the mirror's tags, which tells them from a user's."""
DRAFT = f"{PRIVATE}draft"
"""On a run that replaces another, until it has all that a user added to that one."""
PARENT = "mlflow.parentRunId"
MOVED = " (before the move, "

Held = dict[tuple[str, int], float]


@dataclass
class StoredRun:
    id: str
    start_time: int
    synced: str = ""
    is_ours: bool = True
    """If not, it was written for this folder at another path, or for a copy."""
    is_stranded: bool = False
    """Its artifacts' address is not in this folder. MLflow has no call to change it, so the run is replaced."""
    values: Held | None = None
    """What the store holds of a growing run, if this process knows."""


class ExperimentStore:
    """A sweep's experiment. Call `begin` before changing its runs, and `end` once they are all right."""

    def __init__(self, client: MlflowClient, name: str, folder_id: str, artifacts: Path | None) -> None:
        """`artifacts` is where they lie for a results folder's own store. A server chooses that itself."""
        self.client, self.folder_id, self.artifacts = client, folder_id, artifacts
        self.location = artifacts.as_uri() if artifacts else None
        self.id, self.former_ids = self._open(name)
        self.runs: dict[str, StoredRun] = {}
        """By key, as far as `read` has found them."""
        self._foreign: dict[tuple[str, int], StoredRun] = {}
        """Those of other folders on a server, by key and start time."""
        self._read: set[str] = set()
        self._state_tag, self._state_left = f"{PRIVATE}state.{folder_id}", ""

    def holds(self, state: str) -> str | None:
        """The id that `end` was given, if that was for this state and no run has been deleted since."""
        found, _, run_id = self.tags().get(self._state_tag, "").partition(" ")
        has_files = self.artifacts is None or self._folder_of(run_id).exists()
        return run_id if found == state and has_files and not self.former_ids and not self._deleted() else None

    def begin(self) -> None:
        """What is remembered of the runs holds only if nobody else has written since."""
        if self.tags().get(self._state_tag) != self._state_left:
            self.runs, self._foreign, self._read = {}, {}, set()
        self._set_state(secrets.token_hex(8))
        for run in self._deleted():
            self.client.restore_run(run.info.run_id)

    def end(self, state: str, run_id: str) -> None:
        for former in self.former_ids:
            self.client.set_experiment_tag(former, SWEEP, "moved")
            if not self.client.search_runs([former], max_results=1):
                self.client.delete_experiment(former)
        self.former_ids = []
        self._set_state(f"{state} {run_id}")

    def tags(self) -> dict[str, str]:
        return self.client.get_experiment(self.id).tags

    def read(self, source: str, on_progress: Callable[[], None]) -> None:
        """Find the runs with that source, unless they are known."""
        if source in self._read:
            return
        duplicates = []
        for run in self._search([self.id, *self.former_ids], f"tags.`{SOURCE_TAG}` = '{source}'"):
            on_progress()
            info, tags = run.info, run.data.tags
            if not (key := tags.get("key") or tags.get(SUMMARY_KEY)):
                continue
            is_ours = self.artifacts is not None or tags.get(FOLDER) == self.folder_id
            is_stranded = info.experiment_id != self.id or (
                self.artifacts is not None and info.artifact_uri != self._folder_of(info.run_id).as_uri()
            )
            stored = StoredRun(info.run_id, info.start_time, tags.get(SYNCED, ""), is_ours, is_stranded)
            if not is_ours:
                self._foreign[key, info.start_time] = stored
            elif DRAFT in tags or key in self.runs:
                duplicates.append(stored)
            else:
                self.runs[key] = stored
        # Only now, since it would shift the pages.
        for stored in duplicates:
            self._delete(stored)
        self._read.add(source)

    def lacks(self, key: str) -> bool:
        """Whether `write` would make a run from nothing, which takes longest."""
        return key not in self.runs or self.runs[key].is_stranded

    def write(self, key: str, content: RunContent) -> None:
        """Afterwards `runs[key]` holds the content. It may be a new run."""
        # A folder that was moved knows its training runs on a server by when they started.
        run = self.runs.get(key) or (self._foreign.get((key, content.start_time)) if "key" in content.tags else None)
        parent = {PARENT: self.runs[content.parent].id} if content.parent else {}
        synced = f"{self.folder_id} {content.values_hash} {digest([content.tags_hash, parent])}"
        same_values = run is not None and not run.is_stranded and content.values_hash in run.synced.split()
        same_files = run is not None and same_values and self._has_files(run, content)
        if run and same_files and run.synced == synced:
            self.runs[key] = run
            return
        wanted = content.tags | parent | {FOLDER: self.folder_id}
        values = {} if same_values else {at: each for at, each in content.values().items() if math.isfinite(each.value)}
        tags: dict[str, str]
        if run is None:
            created = self.client.create_run(self.id, content.start_time, _tag_changes({}, wanted)[0])
            run, tags, params = StoredRun(created.info.run_id, content.start_time, values={}), {}, content.params
        else:
            held = self.client.get_run(run.id)
            if not same_values:
                run = self._without_contradictions(run, held, content, values)
            tags, stale = _tag_changes(held.data.tags, wanted)
            for name in stale:
                self.client.delete_tag(run.id, name)
            params = {name: value for name, value in content.params.items() if name not in held.data.params}
            if run.synced:
                # Until the write is whole, the run may hold anything.
                self.client.set_tag(run.id, SYNCED, "")
        self.runs[key], known = run, run.values or {}
        new = {at: each for at, each in values.items() if known.get(at) != each.value}
        run.synced, run.values = "", None
        self.client.log_batch(
            run.id,
            [Metric(name, *each, step) for (name, step), each in new.items()],
            [Param(*item) for item in params.items()],
            [RunTag(*item) for item in tags.items()],
        )
        if content.dataset:
            # MLflow ignores one that the run has already.
            self.client.log_inputs(run.id, [DatasetInput(Dataset(*content.dataset, "shiftsweep", "{}"))])
        if content.end_time is None:
            self.client.update_run(run.id, status=content.status)
        else:
            self.client.set_terminated(run.id, content.status, content.end_time)
        # Last, so that a run whose upload fails still has its true status.
        for path, make in () if same_files else content.files.items():
            self.upload(run.id, path, make())
        self.client.set_tag(run.id, SYNCED, synced)
        run.synced = synced
        if content.growing and not same_values:
            run.values = known | {at: each.value for at, each in new.items()}

    def retire(self, key: str) -> None:
        """Delete a run that stands for nothing now. One with a user's note, tag or name stays, marked as superseded."""
        if not (run := self.runs.pop(key)).is_ours:
            return
        held = self.client.get_run(run.id)
        tags, written = held.data.tags, _written(held.data.tags)
        theirs = [name for name in tags if name not in written and not name.startswith((PRIVATE, "mlflow.user"))]
        if not (written and (theirs or NAME in _chosen(tags))):
            self._delete(run)
            return
        self.runs[key] = run
        if run.synced == Role.SUPERSEDED:
            return
        kept = {name: tags[name] for name in written if name in tags and name.startswith(("mlflow.", "key"))}
        name = f"{Role.SUPERSEDED}: {str(written[NAME]).removeprefix(f'{Role.SUPERSEDED}: ')}"
        kept.pop(PARENT, None)
        changed, stale = _tag_changes(tags, kept | {"role": Role.SUPERSEDED.value, NAME: name[:250]})
        for name in stale:
            self.client.delete_tag(run.id, name)
        if held.info.status in ("RUNNING", "SCHEDULED"):
            self.client.set_terminated(run.id, "KILLED", run.start_time)
        run.synced = changed[SYNCED] = Role.SUPERSEDED.value
        self.client.log_batch(run.id, tags=[RunTag(*item) for item in changed.items()])

    def upload(self, run_id: str, path: str, text: str) -> None:
        if self.artifacts:
            # MLflow would write through a link.
            (self._folder_of(run_id) / path).unlink(missing_ok=True)
        self.client.log_text(run_id, text, path)

    def _open(self, name: str) -> tuple[str, list[str]]:
        """The ids of the experiment, whatever it is called now, and of those from before the folder was moved."""
        client, mark = self.client, digest(name)
        listed = client.search_experiments(ViewType.ALL, filter_string=f"tags.`{SWEEP}` = '{mark}'")
        marked = sorted(listed, key=lambda each: (each.lifecycle_stage, each.creation_time or 0))
        if not marked and (named := client.get_experiment_by_name(name)) and self._may_adopt(named):
            marked = [named]
        former = [each for each in marked if self.location not in (None, each.artifact_location)]
        found = next((each for each in marked if each not in former), None)
        for each in filter(None, [found, *former]):
            if each.lifecycle_stage == "deleted":
                client.restore_experiment(each.experiment_id)
            if SWEEP not in each.tags:
                client.set_experiment_tag(each.experiment_id, SWEEP, mark)
        if found:
            return found.experiment_id, [each.experiment_id for each in former]
        # Without its kind, MLflow opens an experiment as one of traces, with no runs in sight.
        tags = {SWEEP: mark, "mlflow.experimentKind": "custom_model_development"}
        if former:
            name, tags = former[-1].name.partition(MOVED)[0], former[-1].tags | tags
            client.rename_experiment(former[-1].experiment_id, f"{name}{MOVED}{former[-1].experiment_id})")
        # Another experiment may have been given this name.
        names = itertools.chain([name], (f"{name} ({n})" for n in itertools.count(2)))
        free = next(each for each in names if client.get_experiment_by_name(each) is None)
        return client.create_experiment(free, self.location, tags), [each.experiment_id for each in former]

    def _may_adopt(self, experiment: Experiment) -> bool:
        """The store in a results folder may have a user's experiment of that name, with its artifacts elsewhere."""
        ours = f"tags.`{SOURCE_TAG}` LIKE 'shiftsweep%'"
        return SWEEP not in experiment.tags and (
            self.location in (None, experiment.artifact_location)
            or bool(self.client.search_runs([experiment.experiment_id], ours, max_results=1))
        )

    def _set_state(self, state: str) -> None:
        self.client.set_experiment_tag(self.id, self._state_tag, state)
        self._state_left = state

    def _search(self, ids: list[str], condition: str, view: int = ViewType.ACTIVE_ONLY) -> Iterator[Run]:
        for experiment_id in ids:
            token = None
            while True:
                page = self.client.search_runs([experiment_id], condition, view, max_results=200, page_token=token)
                yield from page
                if not (token := page.token):
                    break

    def _deleted(self) -> list[Run]:
        """Those that a user deleted. `_delete` takes the mark off the others."""
        return list(self._search([self.id], f"tags.`{SYNCED}` LIKE '{self.folder_id} %'", ViewType.DELETED_ONLY))

    def _delete(self, run: StoredRun) -> None:
        self.client.set_tag(run.id, SYNCED, "")
        self.client.delete_run(run.id)

    def _folder_of(self, run_id: str) -> Path:
        assert self.artifacts is not None
        return self.artifacts / run_id / "artifacts"

    def _has_files(self, run: StoredRun, content: RunContent) -> bool:
        """A server's files are its own affair, and asking would take a request for each run."""
        return self.artifacts is None or all((self._folder_of(run.id) / path).exists() for path in content.files)

    def _without_contradictions(self, run: StoredRun, held: Run, content: RunContent, values: Values) -> StoredRun:
        """MLflow can change neither a logged value nor a start time, so a run with a wrong one is replaced."""
        if run.is_stranded or run.start_time != content.start_time:
            return self._replace(run, held, content)
        latest = {name: value for name, value in held.data.metrics.items() if _is_own_metric(name)}
        if content.revised:
            # The latest value is the one that MLflow shows, and NaN is as near as it comes to none.
            gone = {(name, 0): math.nan for name, value in latest.items() if not math.isnan(value)}
            now, run.values = int(time.time() * 1000), {(name, 0): value for name, value in latest.items()}
            revised = gone | {at: each.value for at, each in values.items()}
            values |= {at: LoggedValue(value, now) for at, value in revised.items()}
            return run
        if run.values is None:
            logged = (each for name in latest for each in self.client.get_metric_history(run.id, name))
            run.values = {(each.key, each.step): each.value for each in logged}

        def is_right(at: tuple[str, int], value: float) -> bool:
            # A curve may be ahead, but not a metric that the run should not have at all.
            may_be_ahead = content.growing and at[0].partition("/")[0] in CURVE_PREFIXES
            return values[at].value == value if at in values else may_be_ahead

        return run if all(itertools.starmap(is_right, run.values.items())) else self._replace(run, held, content)

    def _replace(self, old: StoredRun, held: Run, content: RunContent) -> StoredRun:
        """A new run with the old one's tags, params and whatever a user added. Being cut short loses nothing."""
        client, data = self.client, held.data
        new = client.create_run(self.id, content.start_time, data.tags | {SYNCED: "", DRAFT: "yes"}).info.run_id
        theirs = [name for name in data.metrics if not _is_own_metric(name)]
        metrics = [each for name in theirs for each in client.get_metric_history(old.id, name)]
        client.log_batch(new, metrics, [Param(*item) for item in (data.params | content.params).items()])
        with tempfile.TemporaryDirectory() as scratch:
            if self.artifacts:
                # Not by the run's address, which is out of date if the folder has moved.
                folder = self._folder_of(old.id)
            else:
                folder = Path(
                    client.download_artifacts(old.id, "", scratch) if client.list_artifacts(old.id) else scratch
                )
            for path in folder.glob("*"):
                if path.name not in (*content.files, DIAGRAMS):
                    client.log_artifact(new, str(path))
        client.delete_tag(new, DRAFT)
        self._delete(old)
        return StoredRun(new, content.start_time, is_ours=old.is_ours, values={})


def _is_own_metric(name: str) -> bool:
    """Any other was logged by a user, and is left alone."""
    return name.partition("/")[0] in OWN_PREFIXES


def _tag_changes(held: dict[str, str], wanted: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """The tags to set and those to delete."""
    chosen = _chosen(held)
    listing = {name: value if name in (NAME, COLOR) else None for name, value in wanted.items()}
    tags = wanted | chosen | {WRITTEN: json.dumps(listing)}
    stale = [name for name in _written(held) if name in held and name not in tags]
    return {name: value for name, value in tags.items() if held.get(name) != value}, stale


def _written(held: dict[str, str]) -> dict[str, str | None]:
    """The names of the mirror's tags, with the values of those that a user may replace."""
    return json.loads(held.get(WRITTEN, "{}"))


def _chosen(held: dict[str, str]) -> dict[str, str]:
    """The tags that stay: a name or a colour that a user gave, and the mark of the folder that made the run."""
    written = _written(held)
    given = [name for name in (NAME, COLOR) if written and held.get(name) != written.get(name)]
    return {name: held[name] for name in (*given, FOLDER) if name in held}
