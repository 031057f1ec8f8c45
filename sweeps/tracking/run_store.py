"""Make one MLflow run hold given content, through MLflow's client, and keep what a user added to it."""

import json
import math
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from ...datasets.core.options import digest
from .mirror_content import CURVE_PREFIXES, OWN_PREFIXES, SOURCE, LoggedValue, Values

PRIVATE = "mlflow.shiftsweep."
"""MLflow's pages hide the tags that start with `mlflow.`."""
SYNCED = f"{PRIVATE}synced"
"""It is written last, with a hash of the values and one of the tags. Where both match, the run needs no work."""
FOLDER = f"{PRIVATE}folder"
"""It tells this results folder's runs from those of others on the same server."""
WRITTEN = f"{PRIVATE}written"
"""It lists the mirror's tags, which tells them from a user's."""
SUMMARY_KEY = f"{PRIVATE}summary"
"""In place of `key`, on the runs that stand for a table or one of its columns."""
NAME, COLOR = "mlflow.runName", "mlflow.runColor"
LISTED_TAGS = ("key", SUMMARY_KEY, SYNCED, FOLDER)

Held = dict[tuple[str, int], float]


@dataclass(frozen=True)
class RunContent:
    tags: dict[str, str]
    fingerprint: object
    """It changes whenever the values or the files do, so that those are made only then."""
    values: Callable[[], Values]
    start_time: int
    end_time: int | None
    status: str = "FINISHED"
    params: dict[str, str] = field(default_factory=dict)
    files: dict[str, Callable[[], str]] = field(default_factory=dict)
    growing: bool = False
    """It may be repeating steps that it lost, so the store can be ahead of it."""
    revised: bool = False
    """Its values often change. On a server a later value then overrides the earlier one, and the run stays."""


@dataclass
class StoredRun:
    id: str
    start_time: int
    tags: dict[str, str]
    """Those of LISTED_TAGS."""
    values: Held | None = None
    """What the store holds, if this process knows."""

    @property
    def key(self) -> str:
        return self.tags.get("key") or self.tags[SUMMARY_KEY]


class RunStore:
    def __init__(self, uri: str, before_change: Callable[[], None]) -> None:
        self.client, self.before_change = MlflowClient(uri), before_change

    def runs_in(self, experiment_id: str) -> Iterator[StoredRun]:
        token, ours = None, f"tags.`mlflow.source.name` LIKE '{SOURCE}%'"
        while True:
            page = self.client.search_runs([experiment_id], ours, max_results=200, page_token=token)
            for run in page:
                tags = {name: value for name, value in run.data.tags.items() if name in LISTED_TAGS}
                if "key" in tags or SUMMARY_KEY in tags:
                    yield StoredRun(run.info.run_id, run.info.start_time, tags)
            if not (token := page.token):
                return

    @contextmanager
    def many_writes(self) -> Iterator[None]:
        """Within it, only `write` may change the store, and its changes may show late."""
        yield

    def write(self, experiment_id: str, runs: dict[str, StoredRun], key: str, content: RunContent) -> None:
        """Afterwards `runs[key]` holds the content. It may be a new run."""
        run = runs.get(key)
        hashes = [digest([content.fingerprint, content.start_time]), digest([content.tags, content.status])]
        found = run.tags.get(SYNCED, "").split() if run else []
        same_values = run is not None and found[:1] == hashes[:1] and self._has_files(run, content)
        if run and same_values and found == hashes:
            return
        self.before_change()
        values = {} if same_values else {at: each for at, each in content.values().items() if math.isfinite(each.value)}
        with self._changing():
            held_tags = self.tags_of(run) if run else {}
            if run is None:
                run = self._create(experiment_id, content)
            elif not same_values:
                run = self._without_contradictions(experiment_id, run, content, values)
            runs[key], held = run, run.values or {}
            tags, stale = _tag_changes(held_tags, content.tags)
            # Until the write is whole, the store may hold anything.
            run.values, run.tags[SYNCED] = None, ""
            new = {at: each for at, each in values.items() if held.get(at) != each.value}
            self._log(run, content, new, tags | {SYNCED: ""}, stale)
        # Last, so that a run whose upload fails still has its true status.
        for path, make in () if same_values else content.files.items():
            self.upload(run, path, make())
        self.set_tag(run, SYNCED, " ".join(hashes))
        if content.growing and not same_values:
            run.values = held | {at: each.value for at, each in new.items()}

    def retire(self, run: StoredRun, tags: dict[str, str]) -> bool:
        """Delete a run that stands for nothing now. True if it stays, with these tags, for a user's note or tag."""
        held = self.tags_of(run)
        if not _added_by_user(held):
            self.before_change()
            self.client.delete_run(run.id)
            return False
        if not tags.items() <= held.items():
            self.before_change()
            for name in json.loads(held[WRITTEN]):
                if name in held and not name.startswith(("mlflow.", *tags)):
                    self.client.delete_tag(run.id, name)
            self.client.log_batch(run.id, tags=_as_tags(tags | {SYNCED: ""}))
            run.tags[SYNCED] = ""
        return True

    def tags_of(self, run: StoredRun) -> dict[str, str]:
        return self.client.get_run(run.id).data.tags

    def set_tag(self, run: StoredRun, name: str, value: str) -> None:
        self.client.set_tag(run.id, name, value)
        run.tags[name] = value

    def upload(self, run: StoredRun, path: str, text: str) -> None:
        self.client.log_text(run.id, text, path)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Around the changes to one run, for a store that has transactions."""
        yield

    def _has_files(self, run: StoredRun, content: RunContent) -> bool:
        """A server's files are its own affair, and asking would take a request for each run."""
        return True

    def _create(self, experiment_id: str, content: RunContent) -> StoredRun:
        created = self.client.create_run(experiment_id, content.start_time, content.tags)
        return StoredRun(created.info.run_id, content.start_time, listed_tags(content), {})

    def _without_contradictions(
        self, experiment_id: str, run: StoredRun, content: RunContent, values: Values
    ) -> StoredRun:
        """MLflow cannot unlog, so a run that holds a wrong value is replaced."""
        held = self._held_values(run, content) if run.values is None else run.values
        run.values, wrong = held, contradictions(held, values, content)
        if content.revised and run.start_time == content.start_time:
            # The latest value is the one that MLflow shows, and NaN is as near as it comes to none.
            now = int(time.time() * 1000)
            values |= {at: LoggedValue(values[at].value if at in values else math.nan, now) for at in {*values, *wrong}}
        elif wrong or content.revised:
            return self._replace(experiment_id, run, content)
        return run

    def _held_values(self, run: StoredRun, content: RunContent) -> Held:
        latest = self.client.get_run(run.id).data.to_proto().metrics
        ours = [metric for metric in latest if is_own_metric(metric.key) and not math.isnan(metric.value)]
        if not content.revised:
            ours = [each for metric in ours for each in self.client.get_metric_history(run.id, metric.key)]
        return {(metric.key, metric.step): metric.value for metric in ours}

    def _replace(self, experiment_id: str, old: StoredRun, content: RunContent) -> StoredRun:
        """The new run has no key until it has all that a user added, so a write that is cut short loses nothing."""
        data, keys = self.client.get_run(old.id).data, listed_tags(content)
        tags = {name: value for name, value in data.tags.items() if name not in LISTED_TAGS}
        new = self.client.create_run(experiment_id, content.start_time, tags).info.run_id
        theirs = [key for key in data.metrics if not is_own_metric(key)]
        try:
            self.client.log_batch(
                new,
                [each for key in theirs for each in self.client.get_metric_history(old.id, key)],
                [Param(*item) for item in (data.params | content.params).items()],
            )
            if any(file.path not in content.files for file in self.client.list_artifacts(old.id)):
                with tempfile.TemporaryDirectory() as scratch:
                    self.client.log_artifacts(new, self.client.download_artifacts(old.id, "", scratch))
            self.client.log_batch(new, tags=_as_tags(keys))
        except Exception:
            self.client.delete_run(new)
            raise
        self.client.delete_run(old.id)
        return StoredRun(new, content.start_time, keys, {})

    def _log(self, run: StoredRun, content: RunContent, new: Values, tags: dict[str, str], stale: list[str]) -> None:
        for name in stale:
            self.client.delete_tag(run.id, name)
        metrics = [Metric(key, *value, step) for (key, step), value in new.items()]
        self.client.log_batch(run.id, metrics, [Param(*item) for item in content.params.items()], _as_tags(tags))
        if content.end_time is None:
            self.client.update_run(run.id, status=content.status)
        else:
            self.client.set_terminated(run.id, content.status, content.end_time)


def is_own_metric(key: str) -> bool:
    """Any other was logged by a user, and is left alone."""
    return key.partition("/")[0] in OWN_PREFIXES


def contradictions(held: Held, values: Values, content: RunContent) -> list[tuple[str, int]]:
    def is_wrong(at: tuple[str, int]) -> bool:
        if at in values:
            return values[at].value != held[at]
        # A curve may be ahead, but not a metric that the run should not have at all.
        return not (content.growing and at[0].partition("/")[0] in CURVE_PREFIXES)

    return list(filter(is_wrong, held))


def listed_tags(content: RunContent) -> dict[str, str]:
    return {name: value for name, value in content.tags.items() if name in LISTED_TAGS}


def _tag_changes(held: dict[str, str], wanted: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """The tags to set and those to delete. A name or a colour that a user chose stays."""
    written = _written(held)
    chosen = {name: held[name] for name in (NAME, COLOR) if name in held and held[name] != written.get(name)}
    # A folder that has moved keeps its runs under its old mark.
    chosen |= {name: held[name] for name in (FOLDER,) if name in held}
    listing = {name: value if name in (NAME, COLOR) else None for name, value in wanted.items()}
    stale = [name for name in written if name in held and name not in wanted and name not in chosen]
    return wanted | chosen | {WRITTEN: json.dumps(listing)}, stale


def _written(held: dict[str, str]) -> dict[str, str | None]:
    """The names of the mirror's tags, with the values of those that a user may replace."""
    if WRITTEN in held:
        return json.loads(held[WRITTEN])
    # Earlier versions kept no list, and ended a run's name in its seed.
    name = held.get(NAME, "")
    return {"error": None, NAME: name if re.search(r"(^| / )(seed \d+|search)( / |$)", name) else None}


def _added_by_user(held: dict[str, str]) -> bool:
    written = _written(held)
    return WRITTEN in held and any(
        name not in written and name != "mlflow.user" and not name.startswith(PRIVATE) for name in held
    )


def _as_tags(tags: dict[str, str]) -> list[RunTag]:
    return [RunTag(*item) for item in tags.items()]
