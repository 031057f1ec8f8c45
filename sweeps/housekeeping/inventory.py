"""What a results folder holds: its launches, and the files that shiftsweep wrote for each run."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from ...trainables.store.files import ResultsError, read_json
from ...trainables.store.launches import Journal, Launch
from ...trainables.store.layout import RunFile, StateFile
from ...trainables.store.results import Results


class Role(StrEnum):
    """Of a run's file. Tables read only the last two kinds."""

    WEIGHTS = "weights"
    STATES = "states"
    CHECKPOINTS = "checkpoints"
    PARTIAL = "partial files"
    LOGITS = "logits"
    RECORDS = "records and curves"


ROLES = dict.fromkeys(map(str, RunFile), Role.RECORDS) | {
    RunFile.WEIGHTS: Role.WEIGHTS,
    RunFile.CHECKPOINT: Role.CHECKPOINTS,
    **dict.fromkeys([RunFile.PREDICTIONS, RunFile.MILESTONES, RunFile.CONFIDENCES, RunFile.IDS], Role.LOGITS),
}
RunFiles = dict[Path, Role]


def _role_of(name: str) -> Role | None:
    """None for a file that shiftsweep did not write."""
    if partial := re.fullmatch(r"\.(.+)\.\w+\.partial", name):
        return _role_of(partial[1]) and Role.PARTIAL
    return Role.STATES if StateFile.named(name) else ROLES.get(name)


def run_files(folder: Path) -> RunFiles:
    """A link is left out, and so is all that lies behind one."""
    if folder.is_symlink() or not folder.is_dir():
        return {}
    files = (entry for entry in os.scandir(folder) if entry.is_file(follow_symlinks=False))
    return {Path(file): role for file in files if (role := _role_of(file.name))}


def files_beneath(folder: Path) -> Iterator[Path]:
    """It follows no link within the folder."""
    return (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def _stats(paths: Iterable[Path]) -> Iterator[os.stat_result]:
    for path in dict.fromkeys(paths):
        # A running launch replaces its files.
        with suppress(FileNotFoundError):
            yield path.lstat()


def used_bytes(paths: Iterable[Path]) -> int:
    """A file with several hard links counts once."""
    return sum({(each.st_dev, each.st_ino): each.st_size for each in _stats(paths)}.values())


def freed_bytes(paths: Iterable[Path]) -> int:
    """A file with several hard links counts only if they are all among these."""
    links = Counter((each.st_dev, each.st_ino, each.st_nlink, each.st_size) for each in _stats(paths))
    return sum(size for (_, _, of, size), found in links.items() if found >= of)


class Inventory:
    def __init__(self, results: Results) -> None:
        self.results = results
        self.unreadable: list[Path] = []
        """Launch files that are damaged, or of a later format. Their runs are unknown."""
        self.launch_files: dict[Path, Launch] = {}
        for path in sorted(results.launches_folder.glob("[!.]*.json")):
            try:
                if launch := read_json(path, Launch):
                    self.launch_files[path] = launch
            except (ResultsError, OSError) as error:
                results.skip(path, str(error))
                self.unreadable.append(path)
        by_time = sorted(self.launch_files.values(), key=lambda launch: launch.launched)
        self.launches = {launch.id: launch for launch in by_time}
        self.keys = {launch_id: launch.keys for launch_id, launch in self.launches.items()}

    @cached_property
    def runs(self) -> dict[str, RunFiles]:
        """By key. `--cluster` keeps a second link to each file that it fetched, and that counts as the run's too."""
        copies = [Results(path) for path in self.results.cluster_folder.glob("*/") if not path.is_symlink()]
        runs = {}
        for key in self.results.started_keys():
            own = run_files(self.results.run_folder(key)) if re.fullmatch("[0-9a-f]{16}", key) else {}
            runs[key] = own | {
                path: role
                for copy in copies
                for path, role in run_files(copy.run_folder(key)).items()
                if (twin := self.results.run_folder(key) / path.name) in own and twin.samefile(path)
            }
        return runs

    @cached_property
    def link_targets(self) -> set[Path]:
        """The files that a run has through a link, to them or to their folder."""
        folders = map(self.results.run_folder, self.runs)
        return {
            path.resolve()
            for folder in folders
            for path in folder.iterdir()
            if folder.is_symlink() or path.is_symlink()
        }

    def unlisted(self) -> set[str]:
        """The runs that no launch, search or cluster of this folder accounts for. Raises if a journal is damaged."""
        results, keys = self.results, self.runs.keys() - self.listed_by(self.launches)
        keys = {key for key in keys if results.has(key, RunFile.RECORD) or results.has(key, RunFile.PROGRESS)}
        fetched = {key for path in results.cluster_folder.glob("*/") for key in Results(path).started_keys()}
        return keys and keys - fetched - self._search_trials()

    def listed_by(self, launch_ids: Iterable[str]) -> set[str]:
        return set().union(*(self.keys[each] for each in launch_ids))

    def files(self, keys: Iterable[str], *roles: Role) -> list[Path]:
        """Of any role, if none is given."""
        found = (self.runs.get(key, {}) for key in sorted(keys))
        return [path for files in found for path, role in files.items() if not roles or role in roles]

    def deletable(self, keys: Iterable[str], *roles: Role) -> list[Path]:
        """`files`, without those that a link leads to."""
        paths = self.files(keys, *roles)
        return [path for path in paths if not (self.link_targets and path.resolve() in self.link_targets)]

    def _search_trials(self) -> set[str]:
        """A search notes a trial in its journal before its launch lists it."""
        searches = {path.name.partition(".")[0] for path in self.results.searches_folder.glob("[!.]*")}
        journals = (read_json(path, Journal) for search in searches for path in self.results.journal_files(search))
        return {trial.key for journal in journals if journal for trial in journal.trials}
