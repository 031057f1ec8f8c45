"""Taking what was downloaded from a head into the laptop's results folder."""

from pathlib import Path

from ...datasets.storage.folders import link_or_copy
from ...trainables.store.files import write_atomically
from ...trainables.store.launches import Launch
from ...trainables.store.layout import RunFile
from ...trainables.store.own_files import OwnFile
from ...trainables.store.records import State
from ...trainables.store.results import Results
from ...trainables.store.writer import remove_leftovers
from ..planning.launch_file import store_launch
from .protocol import FILES


def merge_results(downloaded: Results, results: Results, finished: set[str], checkpoints: bool) -> None:
    """`finished` are the runs that were whole before the download. A later record may lack its logits."""
    for key in downloaded.started_keys():
        ended = downloaded.state(key) in (State.FAILED, State.PRUNED)
        if key in finished or ((ended or checkpoints) and not downloaded.has(key, RunFile.RECORD)):
            merge_run(downloaded, results, key)
        if downloaded.has(key, RunFile.SAME_CODE) and results.record(key):
            accepted = downloaded.run_file(key, RunFile.SAME_CODE).read_bytes()
            write_atomically(results.run_file(key, RunFile.SAME_CODE), accepted, durable=False)
    for path in [*filter(Path.is_file, downloaded.code_folder.rglob("*")), *downloaded.searches_folder.glob("*")]:
        write_atomically(results.root / path.relative_to(downloaded.root), path.read_bytes())
    results.launches_folder.mkdir(exist_ok=True)
    for launch in downloaded.launches()[-1:]:
        store_launch(results, _with_this_machine_s_paths(launch, results))


def _with_this_machine_s_paths(launch: Launch, results: Results) -> Launch:
    uploaded = f"../{FILES}"
    files = [
        OwnFile.at(file.paths[0].removeprefix(uploaded), results.root, file.name, file.digest)
        for file in launch.files
        if file.paths[0].startswith(f"{uploaded}/")
    ]
    return launch.model_copy(update={"files": files}) if launch.files else launch


def merge_run(downloaded: Results, results: Results, key: str) -> None:
    """Take the head's copy of a run, unless the laptop's has got further."""
    ours, theirs = results.status(key), downloaded.status(key)
    further_here = not theirs.finished and results.checkpoint_step(key) > downloaded.checkpoint_step(key)
    if ours.record and theirs.record and theirs.record.finished > ours.record.finished:
        # Only if the head has trained it again with other code, after `--changed-code retrain`.
        if not results.changed_code(key, ours, theirs.code):
            return
        results.set_aside(results.run_folder(key))
    elif ours.finished or ours.state == State.RUNNING or further_here:
        return
    (folder := results.run_folder(key)).mkdir(parents=True, exist_ok=True)
    # The files that describe the others go last.
    for path in sorted(
        downloaded.run_folder(key).iterdir(), key=lambda path: path.name in (RunFile.RECORD, RunFile.PROGRESS)
    ):
        partial = folder / f".{path.name}.fetched.partial"
        partial.unlink(missing_ok=True)
        link_or_copy(path, partial)
        partial.replace(folder / path.name)
        partial.unlink(missing_ok=True)
    remove_leftovers(results, key)
