"""The Tune trainable. A trial shares no disk with the driver: it reads and writes through the driver service."""

import os
import pickle
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, cast

import ray
from ray import tune

from ..datasets.core.process import without_collecting

with without_collecting():
    import torch

from ..datasets.storage.folders import Folders, require_room_in_cache
from ..datasets.storage.streaming import with_originals
from .backend.process_state import process_changed
from .code_tracking.edited_code import EditedCode
from .code_tracking.user_code import sources_of
from .metrics import find
from .migration import code_marks
from .store.records import HistoryPoint
from .store.writer import PIECE_BYTES
from .trial.attempt import attempt
from .trial.driver_service import DriverService
from .trial.job import Job


class TrialConfig(TypedDict):
    """All that Tune knows of a run. The job itself comes from the driver service."""

    key: str
    cpu: float
    gpu: float


class ActorProxy:
    """An actor's methods as plain calls."""

    def __init__(self, actor: Any) -> None:
        self.actor = actor

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *arguments: ray.get(getattr(self.actor, name).remote(*arguments))


def pack(job: Job) -> bytes:
    """The user's files go in front, because the job cannot be unpickled before their classes exist."""
    spec = job.spec
    return pickle.dumps((sources_of(*spec.components), pickle.dumps(job)))


def unpack(packed: bytes) -> Job:
    sources, job = pickle.loads(packed)
    for source in sources:
        source.load()
    return pickle.loads(job)


class ReplaceWorker(Exception):
    """Tune ends the process of a trial that raises, and would otherwise give it the next trial."""


class _Worker:
    """What this process remembers from trial to trial."""

    used = False
    code: EditedCode | None = None


def trainable(config: TrialConfig, actor: Any, environment: dict[str, str], objective: str | None) -> None:
    """`objective` is the metric that an adaptive search needs at every point of the curves."""
    os.environ.update(environment)
    service, key = cast(DriverService, ActorProxy(actor)), config["key"]
    # Not this actor's handle, whose class would make the service import Tune and torch.
    if (packed := service.take_job(key, tune.get_context().get_trial_id())) is None:
        return
    if not _Worker.used:
        with without_collecting():
            # The first optimizer of a process imports torch's compiler.
            torch.optim.SGD([torch.zeros(1)])
    job, used, out_of_memory = _with_this_node_s_code(unpack(packed)), _Worker.used, False
    _Worker.used = True

    def tell_search(point: HistoryPoint) -> None:
        assert objective is not None
        tune.report({"step": point.step, "value": find(point.scores, objective, job.spec.settings.metrics)})

    def will_retry(error: BaseException) -> bool:
        nonlocal out_of_memory
        if out_of_memory := isinstance(error, torch.OutOfMemoryError) and 0 < job.gpu < 1:
            service.ran_out_of_memory(key)
        # An earlier trial may have broken this process, so only a failure in a new one counts.
        return out_of_memory or used

    locate = partial(_local_copy, service=service, reads_images=not job.feature_entries)
    cause = attempt(job, service, locate, tell_search if objective else None, will_retry)
    service.end_job(key)
    if (cause and not out_of_memory) or process_changed():
        raise ReplaceWorker(cause or "its code changed torch's process-wide settings")


def _with_this_node_s_code(job: Job) -> Job:
    """A module on Python's path does not travel, so this node's copy may not be the driver's."""
    _Worker.code = _Worker.code or EditedCode()
    code = _Worker.code.of_run(job.spec.dataset, job.spec.model, job.spec.algorithm) | code_marks(job.spec.model)
    if job.spec.parents:
        code |= _Worker.code.of_transforms(job.spec.settings.adapt)
    if code == job.provenance.code:
        return job
    provenance, companions = (
        job.provenance.model_copy(update={"code": code}),
        map(_with_this_node_s_code, job.companions),
    )
    return replace(job, provenance=provenance, training_key=None, companions=tuple(companions))


def _local_copy(entry: Path, service: DriverService, reads_images: bool = True) -> Path:
    """An entry's name fixes its content, so one copy serves every trial on a node."""

    def fetch(folder: Path) -> None:
        sizes = service.entry_files(entry.name)
        require_room_in_cache(folder.parent, sum(sizes.values()), f"this node's copy of {entry.name}")
        for name, size in sizes.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("wb") as file:
                for offset in range(0, size, PIECE_BYTES):
                    file.write(service.entry_piece(entry.name, name, offset))

    folders = Folders.choose()
    local = entry if entry.is_dir() else folders.entry(entry.name, fetch)
    return (
        with_originals(local, folders, lambda row: service.original_files(entry.name, row)) if reads_images else local
    )
