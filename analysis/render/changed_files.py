"""The note on a user's files that were edited after the launch."""

from ...trainables.store.launches import Launch
from ...trainables.store.own_files import changed_files
from ...trainables.store.results import Results
from ..summary.launches import sweeps_of
from .phrases import listed


def changed_file_notes(results: Results, launch: Launch) -> list[str]:
    return [
        f"The code in {listed(names)} has changed since {sweep.name} was launched, and these results are those of "
        "the earlier code. Launch the sweep again."
        for sweep in sweeps_of(launch)
        if (names := changed_files(results.root, sweep.files))
    ]
