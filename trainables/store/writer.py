"""The one writer of a launch. It claims runs, so that two launches never train the same one."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, Timeout

from .files import json_bytes, partial_file, remove_partial_files, write_atomically
from .layout import FileName, RunFile, StateFile
from .records import History, HistoryPoint, Progress, Record, Reused, RunMetadata, State
from .results import Results

PIECE_BYTES = 2**23
"""Files pass between a run and the writer in pieces of this size, so that neither holds a whole one."""


@dataclass
class Claim:
    ticket: int
    """Names this attempt. A worker that was taken for lost and still writes has an older ticket, and is ignored."""
    has_checkpoint: bool


@dataclass(frozen=True)
class Report:
    """What a run tells the writer while it trains."""

    step: int
    seconds: float
    warnings: list[str]
    history: list[HistoryPoint] | None = None
    """All points so far, or None if there is no new one."""
    checkpoint: bytes | None = None
    """What is left of it after `Writer.append`."""
    reused: Reused | None = None


@dataclass
class _Held:
    lock: BaseFileLock
    ticket: int
    progress: Progress
    pruned: bool = False


class Writer:
    def __init__(self, root: Path) -> None:
        self.results = Results(root)
        self.stopping = False
        self._held: dict[str, _Held] = {}
        self._tickets = 0
        # Also kept in memory, since writing an error fails on a full disk.
        self._errors: dict[str, str] = {}
        self._separated: dict[str, str] = {}

    def claim(self, run: RunMetadata, companions: int = 0) -> Claim | None:
        """Take a run. None if it is finished, another launch has it, or this launch is stopping."""
        if self.stopping:
            return None
        key = run.key
        lock = self._held[key].lock if key in self._held else self.results.lock(key)
        try:
            if not lock.is_locked:
                # `status` holds a lock for an instant to see whether it is free.
                lock.acquire(timeout=0.1, poll_interval=0.02)
        except Timeout:
            return None
        self._tickets += 1
        held = self._held[key] = _Held(lock, self._tickets, Progress(**dict(run), state=State.RUNNING, step=0))
        before = self.results.status(key)
        if before.finished:
            self._unlock(key)
            return None
        remove_partial_files(self.results.run_folder(key))
        has_checkpoint = self.results.has(key, RunFile.CHECKPOINT)
        earlier = before.progress or held.progress
        resumed = {"step": earlier.step, "checkpoint_step": earlier.checkpoint_step or 0} if has_checkpoint else {}
        together = {"companions": companions} if companions else {}
        self._update_progress(key, started=earlier.started, **resumed, **together)
        return Claim(held.ticket, has_checkpoint)

    def append(self, key: str, ticket: int, name: FileName, piece: bytes) -> None:
        """Take the next piece of a large file. `report` or `finish` brings the last one, and only then is it stored."""
        if self._holds(key, ticket):
            path = partial_file(self.results.run_file(key, name), ticket)
            try:
                with path.open("ab") as file:
                    file.write(piece)
            except OSError:
                # On a full disk, a state that did not fit must leave its room to the results.
                path.unlink(missing_ok=True)
                raise

    def store_state(self, key: str, ticket: int, name: StateFile, last_piece: bytes) -> None:
        if self._holds(key, ticket):
            # Its reader checks it, so it need not outlast a power cut.
            self._complete(key, name, last_piece, durable=False)

    def report(self, key: str, ticket: int, report: Report) -> bool:
        """Store what a run has done so far, and say whether it should go on."""
        if not self._holds(key, ticket):
            return False
        changes: dict[str, object] = {"reused": report.reused} if report.reused else {}
        if report.checkpoint is not None:
            self._complete(key, RunFile.CHECKPOINT, report.checkpoint)
            changes["checkpoint_step"] = report.step
        if report.history is not None:
            history = json_bytes(History(points=report.history))
            write_atomically(self.results.run_file(key, RunFile.HISTORY_SO_FAR), history)
        self._update_progress(key, step=report.step, seconds=report.seconds, warnings=report.warnings, **changes)
        return not (self.stopping or self._held[key].pruned)

    def finish(self, ticket: int, record: Record, files: dict[RunFile, bytes]) -> None:
        """Store a finished run. Its `started` becomes that of its first attempt."""
        if not self._holds(key := record.key, ticket):
            return
        record = record.model_copy(update={"started": self._held[key].progress.started})
        # The record goes last: once it exists, the run is whole.
        for name, content in [*files.items(), (RunFile.RECORD, json_bytes(record))]:
            self._complete(key, name, content)
        self._unlock(key)

    def release(self, key: str, ticket: int | None, error: str | None = None) -> None:
        """Give up a run that is interrupted, or failed with `error`. With `ticket=None`, whichever attempt holds it."""
        if ticket is not None and not self._holds(key, ticket):
            return
        if error:
            self._errors[key] = error
        if key in self._held:
            state = State.FAILED if error else State.PRUNED if self._held[key].pruned else State.INTERRUPTED
            with suppress(OSError):
                remove_partial_files(self.results.run_folder(key))
                if state == State.PRUNED:
                    self.results.run_file(key, RunFile.CHECKPOINT).unlink(missing_ok=True)
                self._update_progress(key, state=state, error=error)
            self._unlock(key)

    def discard_checkpoint(self, key: str, ticket: int) -> None:
        if self._holds(key, ticket):
            self.results.run_file(key, RunFile.CHECKPOINT).unlink(missing_ok=True)

    def release_all(self) -> None:
        for key in self.active():
            self.release(key, None)

    def read(self, key: str, name: FileName, offset: int) -> bytes:
        """One piece. It is short only at the end of the file."""
        with self.results.run_file(key, name).open("rb") as file:
            file.seek(offset)
            return file.read(PIECE_BYTES)

    def prune(self, key: str) -> None:
        """The run stops at its next report, and is stored as pruned."""
        if key in self._held:
            self._held[key].pruned = True

    def stop(self) -> None:
        """Every run stops at its next report, and no new one starts."""
        self.stopping = True

    def active(self) -> list[str]:
        return list(self._held)

    def errors(self) -> dict[str, str]:
        """The runs that failed in this launch, with their tracebacks."""
        return self._errors

    def separate(self, keys: list[str], cause: str) -> None:
        """These runs failed together. Only training each alone can tell which is at fault."""
        self._separated |= dict.fromkeys(keys, cause)

    def separated(self) -> dict[str, str]:
        return self._separated

    def _holds(self, key: str, ticket: int) -> bool:
        return key in self._held and self._held[key].ticket == ticket

    def _complete(self, key: str, name: FileName, last_piece: bytes, durable: bool = True) -> None:
        path = self.results.run_file(key, name)
        write_atomically(path, last_piece, durable, start=partial_file(path, self._held[key].ticket))

    def _update_progress(self, key: str, **changes: object) -> None:
        held = self._held[key]
        held.progress = held.progress.model_copy(update=changes)
        write_atomically(self.results.run_file(key, RunFile.PROGRESS), json_bytes(held.progress), durable=False)

    def _unlock(self, key: str) -> None:
        remove_leftovers(self.results, key)
        self._held.pop(key).lock.release()


def remove_leftovers(results: Results, key: str) -> None:
    """A recorded run needs no checkpoint. A crash just after the record, or a merge, can leave one."""
    if results.has(key, RunFile.RECORD):
        for name in (RunFile.CHECKPOINT, RunFile.PROGRESS, RunFile.HISTORY_SO_FAR):
            with suppress(OSError):
                results.run_file(key, name).unlink()
