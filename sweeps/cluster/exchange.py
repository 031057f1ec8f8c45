"""What `--cluster` sends to the head, and what it takes from there into the laptop's results folder."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from ...datasets.core.options import digest, file_digest
from ...datasets.storage.folders import link_or_copy
from ...trainables.code_tracking.stored_code import copy_paths
from ...trainables.migration import UPLOADED_PRECISION
from ...trainables.store.files import write_atomically
from ...trainables.store.launches import Launch
from ...trainables.store.layout import RunFile
from ...trainables.store.own_files import OwnFile
from ...trainables.store.records import State
from ...trainables.store.results import Results
from ...trainables.store.writer import remove_leftovers
from ..config.launch_options import LaunchOptions
from ..planning.launch_file import describe_launch, store_launch
from ..planning.runs import dataset_name
from ..planning.sweep_plan import SweepPlan
from ..process.package_copy import copy_package
from .head_agent import FILES, INBOX, INBOX_WEIGHTS, HeadState


@dataclass(frozen=True)
class UploadBundle:
    """Laid out as links for rsync to follow."""

    folder: Path
    code: str
    """The package's folder. It is named for its content, so a running sweep's code is never overwritten."""

    @classmethod
    def with_code(cls, folder: Path) -> "UploadBundle":
        package = copy_package(folder / "packages" / "new")
        content = {str(path.relative_to(package)): file_digest(path) for path in package.rglob("*") if path.is_file()}
        name = f"packages/{digest(content)}"
        package.parent.rename(folder / name)
        return cls(folder, name)

    def add_sweep(self, plan: SweepPlan, options: LaunchOptions) -> tuple[list[str], str]:
        """Returns the arguments of `run` on the head, and a hash of all that would make it another launch."""
        data, sweep = plan.data, plan.file
        runs = [*plan.runs(), *plan.work()]
        datasets = {dataset_name(run.spec.dataset): run.spec.dataset for run in runs}.values()
        own = {_normal(path) for dataset in datasets for path in dataset.own_files()}
        # A manifest's `root` is sent only as far as its images are listed.
        own |= {path for path in sweep.paths.known.values() if path.is_file()}
        own |= sweep.paths.texts.keys()
        for path in sorted(own):
            if own.isdisjoint(path.parents):
                self._link(_copy_of(path), path)
        for dataset in datasets:
            for name, path in dataset.raw_copies(data.folders_of(dataset)).items():
                self._link(f"data/{name}", path)
        for weights in {run.spec.model.weights_name() for run in runs}:
            if weights and (entry := data.folders.entry_path(weights)).is_dir():
                self._link(f"{INBOX_WEIGHTS}/{weights}", entry)

        (self.folder / "sweep").mkdir(exist_ok=True)
        (self.folder / "sweep" / sweep.path.name).write_bytes(sweep.content)
        (self.folder / "sweep" / UPLOADED_PRECISION).write_text(sweep.default_precision)
        copies = {typed: _copy_of(path) for typed, path in sweep.paths.known.items()}
        (self.folder / "paths.json").write_text(json.dumps(copies))
        arguments = [f"sweep/{sweep.path.name}", "--uploaded-paths=paths.json", "--data-dir=data", "--address=auto"]
        arguments += [f"--wait={options.wait}", *(f"--set={override}" for override in options.overrides)]
        arguments += [f"--changed-code={options.changed_code}"] * bool(options.changed_code)
        arguments += ["--no-mlflow"] * (not options.mlflow)
        identities = sorted({run.spec.data_identity for run in runs})
        others = (path for path in sweep.paths.known.values() if path not in sweep.paths.sources)
        own_code = [file_digest(path) for path in others if path.suffix == ".py"]
        own_code += [source.digest for source in sweep.paths.sources.values()]
        return arguments, digest([self.code, sweep.content.hex(), options.overrides, identities, own_code])

    def add_results(self, plan: SweepPlan, on_head: HeadState) -> None:
        """Work done here is not done again there."""
        results = plan.results
        paths = [path for search in plan.searches for path in search.files()]
        # From these copies the head learns the digests in the keys of those runs.
        for source in plan.file.paths.sources.values():
            paths += copy_paths(results, source, source.digest).values() if source.stored_digest else []
        for key in describe_launch(plan.file, plan.runs()).keys - on_head.finished:
            if results.record(key) or results.checkpoint_step(key) > on_head.checkpoints.get(key, 0):
                paths.append(results.run_folder(key))
        for path in paths:
            self._link(INBOX / path.relative_to(results.root), path)

    def _link(self, name: str | Path, source: Path) -> None:
        link = self.folder / name
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.is_symlink():
            link.symlink_to(source)


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))


def _copy_of(path: Path) -> str:
    """The whole path is kept, so that files keep their places relative to each other."""
    return f"{FILES}/{path.relative_to(path.anchor).as_posix()}"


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
