"""The writer as a service for trials on any node. It also hands out jobs and cached data, and watches for stalls."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...datasets.storage.streaming import Originals
from ..store.layout import FileName
from ..store.records import RunMetadata, State
from ..store.writer import PIECE_BYTES, Report, Writer
from .stall import Silence


class PackedJob(NamedTuple):
    pickled: bytes
    """The service never opens it, so it needs neither torch nor the user's code."""
    runs: list[RunMetadata]
    """The job's own, and then its companions'. The first one's key names the job."""
    stall_seconds: float


@dataclass
class _Worker:
    job: str
    trial_id: str
    silence: Silence
    has_reported: bool = False


class DriverService(Writer):
    def __init__(self, root: Path, cache: Path) -> None:
        super().__init__(root)
        self._entries = cache / "decoded"
        self._jobs: dict[str, PackedJob] = {}
        self._workers: dict[str, _Worker] = {}
        """By the key of each run that they train."""
        self._out_of_memory: list[str] = []

    def add_job(self, job: PackedJob) -> None:
        self._jobs[key := job.runs[0].key] = job
        self.separated().pop(key, None)

    def take_job(self, key: str, trial_id: str) -> bytes | None:
        """None if Tune is only repeating a trial in order to replace its worker."""
        job, keys = self._jobs[key], self._keys_of(key)
        failed = not self.errors().keys().isdisjoint(keys) or key in self.separated() or key in self._out_of_memory
        statuses = map(self.results.status, keys)
        if failed or all(each.finished or each.state == State.PRUNED for each in statuses):
            return None
        self._workers |= dict.fromkeys(keys, _Worker(key, trial_id, Silence(job.stall_seconds)))
        return job.pickled

    def end_job(self, key: str) -> None:
        for each in self._keys_of(key):
            self._workers.pop(each, None)

    def release_job(self, key: str) -> None:
        """Give up the runs that a lost worker still held."""
        self.end_job(key)
        for each in self._keys_of(key):
            self.release(each, None)

    def report(self, key: str, ticket: int, report: Report) -> bool:
        if worker := self._workers.get(key):
            worker.silence.heard()
            worker.has_reported = True
        return super().report(key, ticket, report)

    def append(self, key: str, ticket: int, name: FileName, piece: bytes) -> None:
        if worker := self._workers.get(key):
            worker.silence.heard()
        super().append(key, ticket, name, piece)

    def fail_stalled(self) -> list[str]:
        """Returns the ids of their trials, whose workers the caller ends."""
        workers = {worker.job: worker for worker in self._workers.values()}
        stalled = {key: worker for key, worker in workers.items() if worker.silence.is_stall()}
        for key, worker in stalled.items():
            self.fail(key, f"{worker.silence.describe()} `--debug` shows where it hangs.")
            self.release_job(key)
        return [worker.trial_id for worker in stalled.values()]

    def fail(self, key: str, error: str) -> None:
        """Record the failure of a job whose worker could not report it."""
        if len(keys := self._keys_of(key)) > 1:
            self.separate(keys, error)
        elif self.claim(self._jobs[key].runs[0]):
            self.release(key, None, error)

    def ran_out_of_memory(self, key: str) -> None:
        self._out_of_memory.append(key)

    def take_out_of_memory(self) -> list[str]:
        keys, self._out_of_memory = self._out_of_memory, []
        return keys

    def entry_files(self, entry: str) -> dict[str, int]:
        """The files of a cache entry, with their sizes."""
        folder = self._entries / entry
        return {str(path.relative_to(folder)): path.stat().st_size for path in folder.rglob("*") if path.is_file()}

    def entry_piece(self, entry: str, name: str, offset: int) -> bytes:
        self._excuse_waiting()
        with (self._entries / entry / name).open("rb") as file:
            file.seek(offset)
            return file.read(PIECE_BYTES)

    def original_files(self, entry: str, row: int) -> list[bytes]:
        """Some of the files that a streamed entry is read from, starting at this row."""
        self._excuse_waiting()
        return Originals(self._entries / entry).read_from(row, PIECE_BYTES)

    def _keys_of(self, job: str) -> list[str]:
        return [run.key for run in self._jobs[job].runs]

    def _excuse_waiting(self) -> None:
        """A run that has not reported yet may be waiting for a copy of the data, which is no stall."""
        for worker in self._workers.values():
            if not worker.has_reported:
                worker.silence.heard()
