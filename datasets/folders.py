"""Where raw data is looked for, and the cache of decoded arrays that trials share."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock


def cache_folder() -> Path:
    chosen = os.environ.get("SHIFTSWEEP_CACHE") or platformdirs.user_cache_dir("shiftsweep")
    return Path(chosen).expanduser().resolve()


@dataclass(frozen=True)
class Folders:
    data: Path
    cache: Path

    @classmethod
    def choose(cls, data_dir: str | Path | None = None) -> "Folders":
        cache = cache_folder()
        data = data_dir or os.environ.get("SHIFTSWEEP_DATA") or cache / "data"
        return cls(Path(data).expanduser().resolve(), cache)

    @property
    def searched(self) -> list[Path]:
        return list(dict.fromkeys([self.data, self.cache / "data"]))

    @property
    def downloads(self) -> Path:
        """The data folder, or the cache when the data folder is read-only."""
        existing = next(folder for folder in [self.data, *self.data.parents] if folder.exists())
        writable = os.access(existing, os.W_OK) and existing.stat().st_mode & 0o222
        return self.data if writable else self.cache / "data"

    def entry(self, name: str, write: Callable[[Path], None]) -> Path:
        """The cache entry of that name. One process writes it, and it appears whole or not at all."""
        entry = self.cache / "decoded" / name
        if entry.is_dir():
            return entry
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.parent / f"{name}.lock"):
            if not entry.is_dir():
                partial = entry.parent / f"{name}.partial"
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                try:
                    write(partial)
                    for path in filter(Path.is_file, partial.iterdir()):
                        with path.open("rb+") as file:
                            os.fsync(file)
                    partial.rename(entry)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
        return entry


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        # Some network and removable file systems have no hard links.
        shutil.copyfile(source, target)
