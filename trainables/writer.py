"""The one writer of a launch. It claims runs, so that two launches never train the same one."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import BaseFileLock, Timeout

from .records import CHECKPOINT, HISTORY, PROGRESS, RECORD, Json, Results, json_bytes, write_atomically


class Claim(NamedTuple):
    ticket: int
    """Names this attempt. A worker that was given up for lost and writes after all has an old one."""
    checkpoint: bytes | None


class Writer:
    def __init__(self, root: Path) -> None:
        self.results = Results(root)
        self.stopping = False
        self.errors: dict[str, str] = {}
        """Why runs failed in this launch, kept here too because a full disk cannot hold it."""
        self._locks: dict[str, BaseFileLock] = {}
        self._tickets: dict[str, int] = {}
        self._progress: dict[str, Json] = {}
        self._issued = 0

    def claim(self, key: str, about: Json) -> Claim | None:
        """Take a run. None if it is finished, another launch has it, or this launch is stopping."""
        if self.stopping:
            return None
        if key not in self._locks:
            lock = self.results.lock(key)
            try:
                # `status` holds a lock for an instant to see whether it is free.
                lock.acquire(timeout=0.1, poll_interval=0.02)
            except Timeout:
                return None
            self._locks[key] = lock
        before = self.results.state(key)
        if before.finished:
            self._release(key)
            return None
        self._issued += 1
        self._tickets[key] = self._issued
        folder = self.results.run_folder(key)
        for partial in folder.glob(".*.partial"):
            partial.unlink()
        checkpoint = (folder / CHECKPOINT).read_bytes() if (folder / CHECKPOINT).exists() else None
        self._progress[key] = about | {"started": before.content.get("started", about["started"])}
        self._note(key, state="running", step=before.step if checkpoint else 0)
        return Claim(self._issued, checkpoint)

    def report(
        self, key: str, ticket: int, step: int, history: list[Json] | None, checkpoint: bytes | None
    ) -> bool:
        """Store what a run has done so far, and say whether it should go on."""
        if self._tickets.get(key) != ticket:
            return False
        folder = self.results.run_folder(key)
        if checkpoint is not None:
            write_atomically(folder / CHECKPOINT, checkpoint)
        if history is not None:
            write_atomically(folder / HISTORY, json_bytes({"points": history}))
        self._note(key, step=step)
        return not self.stopping

    def finish(self, key: str, ticket: int, record: Json, files: dict[str, bytes]) -> None:
        if self._tickets.get(key) != ticket:
            return
        folder = self.results.run_folder(key)
        # The record goes last: once it exists, the run is whole.
        for name, content in files.items():
            write_atomically(folder / name, content)
        write_atomically(folder / RECORD, json_bytes(record | {"started": self._progress[key]["started"]}))
        self._release(key)

    def leave(self, key: str, ticket: int | None, error: str | None = None) -> None:
        """Give up a run that is interrupted, or failed with `error`. No ticket means whoever has it."""
        if ticket is not None and self._tickets.get(key) != ticket:
            return
        if error:
            self.errors[key] = error
        if key in self._progress:
            with suppress(OSError):
                self._note(key, state="failed" if error else "interrupted", error=error)
        if key in self._locks:
            self._release(key)

    def stop(self) -> None:
        self.stopping = True

    def active(self) -> list[str]:
        return list(self._tickets)

    def close(self) -> dict[str, str]:
        for key in list(self._locks):
            self.leave(key, None)
        return self.errors

    def _note(self, key: str, **changes: object) -> None:
        self._progress[key].update(changes)
        write_atomically(
            self.results.run_folder(key) / PROGRESS, json_bytes(self._progress[key]), durable=False
        )

    def _release(self, key: str) -> None:
        remove_leftovers(self.results, key)
        self._tickets.pop(key, None)
        self._progress.pop(key, None)
        self._locks.pop(key).release()


def remove_leftovers(results: Results, key: str) -> None:
    """A recorded run needs no checkpoint. A crash just after the record, or a merge, can leave one."""
    folder = results.run_folder(key)
    if (folder / RECORD).exists():
        for name in (CHECKPOINT, PROGRESS):
            with suppress(OSError):
                os.unlink(folder / name)
