"""What a launch keeps of the user's Python files."""

from collections.abc import Iterable

from ...datasets.core.options import digest
from ...trainables.code_tracking.edited_code import own_module_file
from ...trainables.code_tracking.launched_code import note_launched
from ...trainables.code_tracking.stored_code import store_copy
from ...trainables.code_tracking.user_code import sources_of
from ...trainables.store.launches import Launch
from ...trainables.store.own_files import OwnFile
from ...trainables.store.results import Results
from ..config.sweep_file import SweepFile
from .runs import Run


def keep_code(results: Results, sweep: SweepFile, runs: list[Run]) -> None:
    for source in sweep.paths.sources.values():
        store_copy(results, source)
    note_code_of(sweep, runs)


def note_code_of(sweep: SweepFile, runs: Iterable[Run]) -> None:
    """So that `predict` may build these runs' networks."""
    read = {source.digest: source for source in sweep.paths.sources.values()}
    parts = {
        digest(described := run.spec.described[name]): (described, getattr(run.spec, name))
        for run in (runs if read else ())
        for name in ("model", "algorithm")
    }
    for described, component in parts.values():
        for source in sources_of(component):
            note_launched(read[source.digest], described["options"])


def with_own_files(launch: Launch, results: Results, sweep: SweepFile, runs: Iterable[Run]) -> Launch:
    """Those that `use:` names, those that travel with them, and the user's modules on Python's path."""
    found = {
        source.path_of(name): (source.shown_name(name), its_hash[:16])
        for source in sweep.paths.sources.values()
        for name, its_hash in source.file_hashes.items()
    }
    for module, its_digest in sorted({item for run in runs for item in run.code.items()}):
        if path := own_module_file(module):
            found[str(path)] = module, its_digest
    files = [OwnFile.at(path, results.root, *described) for path, described in found.items()]
    return launch.model_copy(update={"files": files}) if files else launch
