"""Where raw data is looked for, the cache of decoded arrays that trials share, and the room that is left."""

import glob
import json
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import platformdirs

from ..core.errors import InputError
from .locks import file_lock

SIZES = ".sizes.json"
"""In a cache entry: the size of each file as it was written."""


def cache_folder() -> Path:
    chosen = os.environ.get("SHIFTSWEEP_CACHE") or platformdirs.user_cache_dir("shiftsweep")
    return Path(chosen).expanduser().resolve()


@dataclass(frozen=True)
class Folders:
    """The folder of raw data, which may be read-only, and the cache folder."""

    data: Path
    cache: Path
    suffix: str = ""
    """Appended to the name of each cache entry, so that edited code gets entries of its own."""

    @classmethod
    def choose(cls, data_dir: str | Path | None = None) -> "Folders":
        cache = cache_folder()
        data = data_dir or os.environ.get("SHIFTSWEEP_DATA") or cache / "data"
        return cls(Path(data).expanduser().resolve(), cache)

    @property
    def searched(self) -> list[Path]:
        return list(dict.fromkeys([self.data, self.cache / "data"]))

    def find(self, *places: str, accept: Callable[[Path], bool] = Path.is_file) -> list[Path]:
        """The local copies at these relative paths, in order: first in the data folder, then in the cache's."""
        return [root / place for root in self.searched for place in places if accept(root / place)]

    @property
    def downloads(self) -> Path:
        """Where downloads go: the data folder, or the cache if that is read-only."""
        existing = nearest_existing(self.data)
        writable = os.access(existing, os.W_OK) and existing.stat().st_mode & 0o222
        return self.data if writable else self.cache / "data"

    @property
    def entries_folder(self) -> Path:
        return self.cache / "decoded"

    @property
    def digests_folder(self) -> Path:
        return self.cache / "digests"

    @property
    def use_lock(self) -> Path:
        """Every launch shares it, so that `clean` can tell when none is running."""
        return self.cache / "in-use.lock"

    def entry_path(self, name: str) -> Path:
        return self.entries_folder / (name + self.suffix)

    def entries(self, prefix: str = "") -> list[Path]:
        """The complete entries whose names start so, the last used first."""
        folders = self.entries_folder.glob(f"{glob.escape(prefix)}*/")
        found = [entry for entry in folders if entry.suffix != ".partial" and _is_complete(entry)]
        return sorted(found, key=lambda entry: entry.stat().st_mtime_ns, reverse=True)

    def entry(self, name: str, write: Callable[[Path], None]) -> Path:
        """The cache entry of that name. If it is missing, one process calls `write`, and it appears atomically."""
        entry = self.entry_path(name)
        if _is_complete(entry):
            # Its time is that of its last use. A shared cache may be read-only.
            with suppress(OSError):
                os.utime(entry)
            return entry
        with file_lock(entry.with_name(f"{entry.name}.lock")):
            if not _is_complete(entry):
                partial = entry.with_name(f"{entry.name}.partial")
                for leftover in (entry, partial):
                    shutil.rmtree(leftover, ignore_errors=True)
                partial.mkdir()
                try:
                    write(partial)
                    files = [path for path in partial.iterdir() if path.is_file() and path.name != SIZES]
                    (partial / SIZES).write_text(json.dumps({path.name: path.stat().st_size for path in files}))
                    for path in [*files, partial / SIZES]:
                        with path.open("rb+") as file:
                            os.fsync(file)
                    partial.rename(entry)
                finally:
                    shutil.rmtree(partial, ignore_errors=True)
        return entry


def _is_complete(entry: Path) -> bool:
    """False if the entry is absent, or if one of its files has since been removed or truncated."""
    if not (entry / SIZES).exists():
        # From before sizes were noted. It may be all that is left of a stored run's data, so it is not written anew.
        return entry.is_dir() and any(entry.iterdir())
    try:
        sizes = json.loads((entry / SIZES).read_bytes())
        return all((entry / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def link_files(entries: list[Path], target: Path) -> None:
    """Give a new entry the files of these."""
    for entry in entries:
        for path in entry.iterdir():
            if path.name != SIZES:
                link_or_copy(path, target / path.name)


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        # Some network and removable file systems have no hard links.
        shutil.copyfile(source, target)


class DiskNeeds(NamedTuple):
    """The bytes that are still to be written before a dataset can be loaded."""

    downloads: int = 0
    """Under `Folders.downloads`."""
    cache: int = 0

    def plus(self, downloads: int = 0, cache: int = 0) -> "DiskNeeds":
        return DiskNeeds(self.downloads + downloads, self.cache + cache)


def nearest_existing(path: Path) -> Path:
    """The path itself, or the folder in which it would be made."""
    return next(folder for folder in [path, *path.parents] if folder.exists())


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(nearest_existing(path)).free


def require_room_in_cache(folder: Path, size: int, what: str) -> None:
    """`what` is the subject of a sentence."""
    if size > (free := free_bytes(folder)):
        raise InputError(
            f"{what} would take {in_units(size)} in {folder}, where {in_units(free)} is free. "
            "Free some space, or point SHIFTSWEEP_CACHE at a larger disk."
        )


def in_units(size: float) -> str:
    """
    >>> in_units(1_504_000_000), in_units(88e9), in_units(999_900), in_units(0)
    ('1.5 GB', '88 GB', '1 MB', '0 B')
    """
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"
