"""The SQLite store in a results folder. This is the only code that relies on MLflow's tables.

It writes them directly, which is several times faster than MLflow's client and can take a value back.
"""

import shutil
import sqlite3
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import mlflow
from mlflow import MlflowClient

from ...datasets.storage.folders import Folders
from ...trainables.store.files import write_atomically
from ...trainables.store.results import Results
from .addresses import sqlite_uri
from .mirror_content import SOURCE, Values
from .run_store import (
    LISTED_TAGS,
    NAME,
    SUMMARY_KEY,
    RunContent,
    RunStore,
    StoredRun,
    contradictions,
    is_own_metric,
    listed_tags,
)

COMMIT_SECONDS = 2
"""Metrics are ordered by name, so each run changes hundreds of pages. Runs that are committed together share them."""
PAUSE_SECONDS = 0.11
"""After such a commit. Another writer, such as the UI, tries for the lock every 0.1 s."""
CACHE_KILOBYTES = 100_000


class LocalStore(RunStore):
    def __init__(self, results: Results, before_change: Callable[[], None]) -> None:
        if not results.mlflow_store.exists():
            _create_store(results)
        super().__init__(sqlite_uri(results.mlflow_store), before_change)
        self.results = results
        self.database = sqlite3.connect(results.mlflow_store, timeout=60)
        self.database.execute(f"PRAGMA cache_size = -{CACHE_KILOBYTES}")
        self.database.execute("PRAGMA temp_store = MEMORY")
        self._commits_late, self._commit_at = False, 0.0
        with self.database:
            self._update_artifact_addresses()

    def runs_in(self, experiment_id: str) -> Iterator[StoredRun]:
        query = f"""
            SELECT run_uuid, start_time, key, value FROM runs JOIN tags USING (run_uuid)
            WHERE experiment_id = ? AND lifecycle_stage = 'active' AND key IN (?{", ?" * len(LISTED_TAGS)})
            ORDER BY start_time DESC, run_uuid
        """
        runs: dict[tuple[str, int], dict[str, str]] = defaultdict(dict)
        for run_id, start, name, value in self.database.execute(
            query, [experiment_id, "mlflow.source.name", *LISTED_TAGS]
        ):
            runs[run_id, start][name] = value
        for (run_id, start), tags in runs.items():
            if tags.pop("mlflow.source.name", "").startswith(SOURCE) and ("key" in tags or SUMMARY_KEY in tags):
                yield StoredRun(run_id, start, tags)

    @contextmanager
    def many_writes(self) -> Iterator[None]:
        self._commits_late = True
        try:
            yield
        finally:
            self._commits_late = False
            self.database.commit()

    def write(self, experiment_id: str, runs: dict[str, StoredRun], key: str, content: RunContent) -> None:
        try:
            super().write(experiment_id, runs, key, content)
        finally:
            if not self._commits_late:
                self.database.commit()
            elif self.database.in_transaction and time.monotonic() > self._commit_at:
                self.database.commit()
                time.sleep(PAUSE_SECONDS)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """An error takes these changes back, so that no run is left half written."""
        if not self.database.in_transaction:
            self.database.execute("BEGIN IMMEDIATE")
            self._commit_at = time.monotonic() + COMMIT_SECONDS
        self.database.execute("SAVEPOINT changing")
        try:
            yield
        except BaseException:
            # After some errors, such as a full disk, SQLite has rolled everything back itself.
            if self.database.in_transaction:
                self.database.execute("ROLLBACK TO changing")
            raise
        finally:
            if self.database.in_transaction:
                self.database.execute("RELEASE changing")

    def tags_of(self, run: StoredRun) -> dict[str, str]:
        return dict(self.database.execute("SELECT key, value FROM tags WHERE run_uuid = ?", [run.id]))

    def set_tag(self, run: StoredRun, name: str, value: str) -> None:
        was_open = self.database.in_transaction
        self._set_tags(run, {name: value})
        if not was_open:
            self.database.commit()
        run.tags[name] = value

    def upload(self, run: StoredRun, path: str, text: str) -> None:
        write_atomically(self._artifacts(run.id) / path, text.encode(), durable=False)

    def _artifacts(self, run_id: str) -> Path:
        return self.results.mlflow_artifacts / run_id / "artifacts"

    def _has_files(self, run: StoredRun, content: RunContent) -> bool:
        return all((self._artifacts(run.id) / path).exists() for path in content.files)

    def _create(self, experiment_id: str, content: RunContent) -> StoredRun:
        run = StoredRun(uuid.uuid4().hex, content.start_time, listed_tags(content), {})
        self.database.execute(
            """
            INSERT INTO runs (run_uuid, experiment_id, artifact_uri, lifecycle_stage,
                source_type, source_name, source_version, entry_point_name, user_id)
            VALUES (?, ?, ?, 'active', 'UNKNOWN', '', '', '', 'unknown')
            """,
            [run.id, experiment_id, self._artifacts(run.id).as_uri()],
        )
        return run

    def _without_contradictions(
        self, experiment_id: str, run: StoredRun, content: RunContent, values: Values
    ) -> StoredRun:
        if not content.growing:
            # All is written anew, since a run's page lists its metrics in the order in which they came.
            keys = self.database.execute("SELECT key FROM latest_metrics WHERE run_uuid = ?", [run.id])
            run.values, wrong = {}, {key for (key,) in keys if is_own_metric(key)}
        else:
            if run.values is None:
                rows = self.database.execute("SELECT key, step, value FROM metrics WHERE run_uuid = ?", [run.id])
                run.values = {(key, step): value for key, step, value in rows if is_own_metric(key)}
            wrong = {key for key, _ in contradictions(run.values, values, content)}
        for table in ("metrics", "latest_metrics"):
            query = f"DELETE FROM {table} WHERE run_uuid = ? AND key = ?"
            self.database.executemany(query, [(run.id, key) for key in wrong])
        run.values = {at: value for at, value in run.values.items() if at[0] not in wrong}
        run.start_time = content.start_time
        return run

    def _log(self, run: StoredRun, content: RunContent, new: Values, tags: dict[str, str], stale: list[str]) -> None:
        execute_many = self.database.executemany
        self.database.execute(
            "UPDATE runs SET name = ?, status = ?, start_time = ?, end_time = ? WHERE run_uuid = ?",
            [tags[NAME], content.status, content.start_time, content.end_time, run.id],
        )
        execute_many("DELETE FROM tags WHERE run_uuid = ? AND key = ?", [(run.id, name) for name in stale])
        self._set_tags(run, tags)
        execute_many(
            "INSERT OR IGNORE INTO params (run_uuid, key, value) VALUES (?, ?, ?)",
            [(run.id, *item) for item in content.params.items()],
        )
        rows = [(run.id, *at, *new[at]) for at in new]
        columns = "(run_uuid, key, step, value, timestamp, is_nan) VALUES (?, ?, ?, ?, ?, 0)"
        execute_many(f"INSERT INTO metrics {columns}", rows)
        execute_many(
            f"""
            INSERT INTO latest_metrics {columns} ON CONFLICT (key, run_uuid) DO UPDATE
            SET step = excluded.step, value = excluded.value, timestamp = excluded.timestamp WHERE excluded.step > step
            """,
            # A curve's points come in the order of their steps.
            {row[1]: row for row in rows}.values(),
        )

    def _set_tags(self, run: StoredRun, tags: dict[str, str]) -> None:
        query = "INSERT OR REPLACE INTO tags (run_uuid, key, value) VALUES (?, ?, ?)"
        self.database.executemany(query, [(run.id, *item) for item in tags.items()])

    def _update_artifact_addresses(self) -> None:
        """For a folder that has moved. MLflow stores absolute addresses, and has no call to change them.

        The store may be one that a user had here already, whose own experiments keep their addresses.
        """
        folder, execute = self.results.mlflow_artifacts, self.database.execute
        query = """
            SELECT DISTINCT artifact_location FROM experiments WHERE artifact_location LIKE ? AND experiment_id IN (
                SELECT experiment_id FROM runs JOIN tags USING (run_uuid)
                WHERE key = 'mlflow.source.name' AND value LIKE ?
            )
        """
        for (old,) in execute(query, [f"file:%/{folder.name}", f"{SOURCE}%"]).fetchall():
            if old != (new := folder.as_uri()):
                execute("UPDATE experiments SET artifact_location = ? WHERE artifact_location = ?", [new, old])
                execute("UPDATE runs SET artifact_uri = replace(artifact_uri, ?, ?)", [old, new])


def _create_store(results: Results) -> None:
    """A copy of an empty store from the cache, since MLflow takes seconds to set one up. It appears whole."""
    name = results.mlflow_store.name

    def set_up(entry: Path) -> None:
        # A new address each time, because MLflow keeps its connections by address.
        with tempfile.TemporaryDirectory(dir=entry) as scratch:
            MlflowClient(sqlite_uri(Path(scratch, name)))
            Path(scratch, name).rename(entry / name)

    empty = Folders.choose().entry(f"mlflow-{mlflow.__version__}", set_up) / name
    results.mlflow_drafts.mkdir(exist_ok=True)
    try:
        draft = shutil.copyfile(empty, results.mlflow_drafts / name)
        with closing(sqlite3.connect(draft)) as database, database:
            # MLflow's default experiment lay under the working folder of whoever filled the cache.
            database.execute("UPDATE experiments SET artifact_location = ?", [results.mlflow_artifacts.as_uri()])
        # SQLite would play a deleted store's journal back into this one.
        results.mlflow_journal.unlink(missing_ok=True)
        draft.rename(results.mlflow_store)
    finally:
        shutil.rmtree(results.mlflow_drafts)
