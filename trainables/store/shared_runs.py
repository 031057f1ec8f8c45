"""Runs that several results folders have, through links. A link cannot be seen from its target, so it leaves a note."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ...datasets.core.options import digest
from .files import ResultsError, read_json, write_atomically
from .launches import Launch
from .layout import Layout, RunFile
from .results import Results


def note_links(results: Results, launch: Launch) -> None:
    """Tell each other folder in which runs of this launch really lie."""
    for runs_folder in _real_folders(results, launch.keys) - {results.runs_folder}:
        # They may be read-only.
        with suppress(OSError):
            write_atomically(Layout.link_note(runs_folder, digest(str(results.root))), os.fsencode(results.root))


def listed_elsewhere(results: Results) -> set[str]:
    """The keys of this folder's runs that a launch of another folder has. Raises ResultsError if that is unknown."""
    keys = set()
    for other in _other_folders(results):
        for path in other.launches_folder.glob("[!.]*.json"):
            listed = launch.keys if (launch := read_json(path, Launch)) else ()
            keys |= {key for key in listed if _real_files(other, key) & _real_files(results, key)}
    return keys


def _other_folders(results: Results) -> list[Results]:
    roots = {folder.parent for folder in _real_folders(results, results.started_keys())}
    for note in results.link_notes():
        if not (root := Path(os.fsdecode(note.read_bytes()))).is_dir():
            raise ResultsError(
                f"{root} has links to these runs, and cannot be found. If it has moved, launch its sweep again. "
                f"Then, or if it is gone for good, delete {note}."
            )
        roots.add(root.resolve())
    return [Results(root) for root in sorted(roots - {results.root})]


def _real_folders(results: Results, keys: Iterable[str]) -> set[Path]:
    """The link may be `runs` itself, a run's folder, or each of its files."""
    return {results.run_file(key, RunFile.RECORD).resolve().parent.parent for key in keys}


def _real_files(results: Results, key: str) -> set[Path]:
    return {results.run_file(key, name).resolve() for name in (RunFile.RECORD, RunFile.WEIGHTS)}
