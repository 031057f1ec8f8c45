"""The writer as a service for trials on other nodes: it also hands out jobs and cached data."""

import time
from pathlib import Path

from .writer import Writer

PIECE_BYTES = 32 * 2**20


class Depot(Writer):
    def __init__(self, root: Path, cache: Path) -> None:
        super().__init__(root)
        self._entries = cache / "decoded"
        self._jobs: dict[str, bytes] = {}

    def add_jobs(self, jobs: dict[str, bytes]) -> None:
        self._jobs |= jobs

    def job(self, key: str) -> bytes:
        return self._jobs[key]

    def fail(self, key: str, error: str) -> None:
        """Record the failure of a run that no worker lived to report."""
        if self.claim(key, {"started": time.time()} | self.results.state(key).content):
            self.leave(key, None, error)

    def entry_files(self, entry: str) -> dict[str, int]:
        folder = self._entries / entry
        return {str(path.relative_to(folder)): path.stat().st_size for path in folder.rglob("*") if path.is_file()}

    def entry_piece(self, entry: str, name: str, offset: int) -> bytes:
        with (self._entries / entry / name).open("rb") as file:
            file.seek(offset)
            return file.read(PIECE_BYTES)
