"""Reading a results folder."""

import logging
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from .files import Damaged, ResultsError, is_whole_archive, json_bytes, read_json, stamp, write_atomically
from .launches import Launch
from .layout import Layout, RunFile, is_key
from .records import (
    CodeDigests,
    History,
    HistoryPoint,
    Outcome,
    Progress,
    Record,
    RunStatus,
    SameCode,
    State,
    StoredSpec,
)

log = logging.getLogger("shiftsweep")
ARCHIVES = (RunFile.PREDICTIONS, RunFile.MILESTONES, RunFile.WEIGHTS)


class Results(Layout):
    def __init__(self, root: str | Path) -> None:
        super().__init__(root)
        self._skipped: set[Path] = set()
        self._outcomes: dict[str, tuple[object, Outcome]] = {}
        """Each with the stamp of the record that gave it."""

    def started_keys(self) -> list[str]:
        """Any other folder among the runs, such as a file manager's `KEY copy`, is named and left out."""
        folders = sorted(self.runs_folder.glob("[!.]*/"))
        for folder in folders:
            if not is_key(folder.name):
                self.skip(folder, f"{folder} is not named for a run's key.")
        return [folder.name for folder in folders if is_key(folder.name)]

    def skip(self, path: Path, cause: str) -> None:
        """Warn, once for each path, that it is left out."""
        if path not in self._skipped:
            self._skipped.add(path)
            log.warning("Left out: %s", cause)

    def lock(self, name: str) -> FileLock:
        """The system releases it when its holder dies, so a crash leaves no stale lock."""
        return FileLock(self.lock_file(name), thread_local=False)

    def is_locked(self, name: str) -> bool:
        """Whether a living process holds that lock."""
        try:
            with self.lock(name).acquire(blocking=False):
                return False
        except Timeout:
            return True
        except OSError:
            return False

    def has(self, key: str, name: RunFile) -> bool:
        return self.run_file(key, name).exists()

    def record(self, key: str) -> Record | None:
        """None unless the run is finished. `status` tells a damaged record from an absent one."""
        with suppress(Damaged):
            return self._record(key)
        return None

    def outcome(self, key: str) -> Outcome | None:
        """None unless the run is finished. A launch asks this often, so a record is read again only if it changed."""
        if (now := stamp(self.run_file(key, RunFile.RECORD))) is None:
            return None
        if key not in self._outcomes or self._outcomes[key][0] != now:
            if not (record := self.record(key)):
                return None
            self._outcomes[key] = now, record.outcome
        return self._outcomes[key][1]

    def _record(self, key: str) -> Record | None:
        record = read_json(path := self.run_file(key, RunFile.RECORD), Record)
        if record and record.key != key:
            raise Damaged(f"{path} is the record of run {record.key}. Launch its sweep again.")
        return record

    def status(self, key: str) -> RunStatus:
        try:
            if record := self._record(key):
                return RunStatus(record.outcome, record)
        except Damaged as error:
            return RunStatus(State.DAMAGED, error=str(error))
        try:
            progress = read_json(self.run_file(key, RunFile.PROGRESS), Progress)
        except ResultsError:
            progress = None
        state = progress.state if progress else State.PENDING
        if state == State.RUNNING and not self.is_locked(key):
            state = State.INTERRUPTED
        # The run may have finished since the record was looked for.
        if state in (State.PENDING, State.INTERRUPTED) and (record := self.record(key)):
            return RunStatus(record.outcome, record)
        return RunStatus(state, progress=progress, error=progress.error if progress else None)

    def specs(self, launch: Launch) -> list[StoredSpec]:
        """Of its runs that have started."""
        return [latest.spec for key in sorted(launch.keys) if (latest := self.status(key).latest) and latest.spec]

    def state(self, key: str) -> State:
        return self.outcome(key) or self.status(key).state

    def checkpoint_step(self, key: str) -> int:
        """0 without a checkpoint."""
        if not self.has(key, RunFile.CHECKPOINT):
            return 0
        status = self.status(key)
        saved = status.progress.checkpoint_step if status.progress else None
        return status.step if saved is None else saved

    def history(self, key: str) -> list[HistoryPoint]:
        names = [RunFile.HISTORY] if self.has(key, RunFile.RECORD) else [RunFile.HISTORY_SO_FAR, RunFile.HISTORY]
        try:
            return next((each.points for name in names if (each := read_json(self.run_file(key, name), History))), [])
        except Damaged:
            self._check_again(key)
            raise

    def predictions(self, key: str, name: RunFile = RunFile.PREDICTIONS, ending: str = "") -> dict[str, np.ndarray]:
        """The arrays of one of a run's npz files whose names have that ending."""
        with self.open_predictions(key, name) as arrays:
            return {array: arrays[array] for array in arrays if array.endswith(ending)}

    @contextmanager
    def open_predictions(self, key: str, name: RunFile = RunFile.PREDICTIONS) -> Iterator[Mapping[str, np.ndarray]]:
        """Each array is read when it is asked for, and is not kept."""
        path = self.run_file(key, name)
        try:
            with np.load(path, allow_pickle=False) as arrays:
                yield arrays
        except FileNotFoundError:
            raise ResultsError(f"this needs the saved logits, but {path} is missing") from None
        except Exception as error:
            self._check_again(key)
            raise ResultsError(f"{path} is damaged ({error}). Launch its sweep again to repair it.") from None

    def damaged_file(self, key: str) -> Path | None:
        """A file of a finished run that cannot be read. One that is absent may have been deleted on purpose.

        Files that were found whole are read again only if one has changed, or a reader has since failed on one.
        """
        if not self.outcome(key):
            return self.run_file(key, RunFile.RECORD) if self.status(key).state == State.DAMAGED else None
        mark = self.checked_mark(key)
        stamps = repr([stamp(self.run_file(key, name)) for name in (*ARCHIVES, RunFile.HISTORY)]).encode()
        with suppress(OSError):
            if mark.read_bytes() == stamps:
                return None
        if not (damaged := self._unreadable_file(key)):
            with suppress(OSError):
                write_atomically(mark, stamps, durable=False)
        return damaged

    def _unreadable_file(self, key: str) -> Path | None:
        for name in ARCHIVES:
            path = self.run_file(key, name)
            if path.exists() and not is_whole_archive(path, checksums=name != RunFile.WEIGHTS):
                return path
        try:
            self.history(key)
        except Damaged:
            return self.run_file(key, RunFile.HISTORY)
        return None

    def _check_again(self, key: str) -> None:
        """A failing disk can change a file and leave its stamp."""
        with suppress(OSError):
            self.checked_mark(key).unlink()

    def set_aside(self, path: Path) -> None:
        """Move a run's folder, or a search's journal, to where no launch looks."""
        self.set_aside_folder.mkdir(exist_ok=True)
        with self.lock(path.stem), suppress(FileNotFoundError):
            path.rename(self.set_aside_folder / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}-{path.name}")

    def changed_code(self, key: str, status: RunStatus, code: CodeDigests) -> list[str]:
        """The modules in which `code` differs from what this run was trained with, unless the user accepted that."""
        if status.code == code or (status.code, code) in self.same_code(key):
            return []
        return sorted(name for name in status.code | code if status.code.get(name) != code.get(name))

    def accept_code(self, key: str, status: RunStatus, code: CodeDigests) -> None:
        accepted = SameCode(pairs=[*self.same_code(key), (status.code, code)])
        write_atomically(self.run_file(key, RunFile.SAME_CODE), json_bytes(accepted))

    def same_code(self, key: str) -> list[tuple[CodeDigests, CodeDigests]]:
        with suppress(Damaged):
            if accepted := read_json(self.run_file(key, RunFile.SAME_CODE), SameCode):
                return accepted.pairs
        return []

    def launches(self, name: str | None = None) -> list[Launch]:
        """Oldest first."""
        found = []
        for path in self.launches_folder.glob("[!.]*.json"):
            try:
                found.append(read_json(path, Launch))
            except (ResultsError, OSError) as error:
                self.skip(path, str(error))
        launches = [launch for launch in found if launch and name in (None, launch.name)]
        return sorted(launches, key=lambda launch: launch.launched)
