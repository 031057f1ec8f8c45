"""One attempt at a job: claim its runs, train them with checkpoints, and hand each outcome to the writer."""

import errno
import json
import os
import platform
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import torch

from ...datasets.core.options import digest
from ..algorithms import Algorithm
from ..backend.devices import NO_GPU_OPTIONS, describe_device, find_gpus, take_device
from ..store.layout import RunFile
from ..store.records import HistoryPoint
from ..store.writer import Writer
from ..training.comparison import FastPathDiffers
from ..training.loop import Member, train
from ..training.readout import Hooks, TrainedRun
from ..training.replay import ReplayDiffers
from ..training.setup import Setup
from ..training.state import RunState
from .job import Job
from .outputs import RunOutputs, make_record, outputs_of
from .reporter import Interrupted, Reporter, Reporters
from .sharing import SharedStates
from .transforms import derive

FULL_DISK = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))
"""As a traceback says it. Ray and torch each wrap the error in one of their own."""


def attempt(
    job: Job,
    writer: Writer,
    locate: Callable[[Path], Path] = lambda entry: entry,
    on_point: Callable[[HistoryPoint], None] | None = None,
    will_retry: Callable[[BaseException], bool] = lambda error: False,
    warnings: tuple[str, ...] = (),
) -> str | None:
    """Train or derive a job's runs, apart from those that are finished or that another launch has.

    Returns the traceback if that raised. A single run is then stored as failed, unless `will_retry` says otherwise.
    `locate` gives this node's copy of a cache entry. `on_point` gets each new point of the curves, before the
    writer is asked whether to go on. `warnings` go into each record.
    """
    trial = _Trial(job, writer)
    try:
        if trial.claim(on_point, warnings):
            trial.run(locate)
    except Interrupted:
        trial.release()
        return None
    except (Exception, SystemExit) as error:
        cause = traceback.format_exc()
        device_is_full = isinstance(error, torch.OutOfMemoryError) and not 0 < job.gpu < 1
        if device_is_full:
            cause += "Out of memory with a whole device. Lower batch_size, or use a larger GPU.\n"
        if isinstance(error, FastPathDiffers):
            trial.discard_checkpoints()
        if isinstance(error, ReplayDiffers):
            options, warnings = job.gpu_options._replace(cuda_graphs=False), (f"{error}. It trained again without one",)
        elif device_is_full and job.gpu and "auto" in job.gpu_options:
            # What was kept on the card unasked must not be what fails a run.
            options = job.gpu_options.only_asked_for()
        else:
            trial.release(None if will_retry(error) else cause)
            return cause
        trial.release()
    else:
        return None
    # The trial holds this attempt's networks.
    del trial
    return attempt(replace(job, gpu_options=options), writer, locate, on_point, will_retry, warnings)


class _Trial:
    def __init__(self, job: Job, writer: Writer) -> None:
        self._job, self._writer, self._threads = job, writer, max(1, int(job.cpu))
        self._metadata = {each.spec.key: each.metadata() for each in job.members}
        self._claimed: dict[str, Reporter] = {}
        self._claiming: str | None = None
        self._unfinished = Reporters(job.checkpoint_seconds)

    def claim(self, on_point: Callable[[HistoryPoint], None] | None, warnings: tuple[str, ...]) -> bool:
        for key, metadata in self._metadata.items():
            self._claiming = key
            if claim := self._writer.claim(metadata, len(self._job.companions)):
                self._claimed[key] = Reporter(key, self._writer, claim, self._job.checkpoint_seconds, on_point)
                self._claimed[key].warnings += warnings
        self._claiming = None
        return bool(self._claimed)

    def release(self, error: str | None = None) -> None:
        """Give up the runs that have not finished."""
        # A full disk is no fault of training together, and the next launch must find the same stack.
        if error and (self._job.companions or self._job.stack) and not any(text in error for text in FULL_DISK):
            self._writer.separate(list(self._metadata), error)
            error = None
        for key, reporter in self._claimed.items():
            self._writer.release(key, reporter.ticket, error)
        # Even the claim can fail, as on a full disk.
        if self._claiming:
            self._writer.release(self._claiming, None, error)

    def discard_checkpoints(self) -> None:
        for key, reporter in self._claimed.items():
            self._writer.discard_checkpoint(key, reporter.ticket)

    def run(self, locate: Callable[[Path], Path]) -> None:
        job, threads = self._job, self._threads
        self._device = device = take_device(job.gpu)
        self._device_name = describe_device(device)
        if job.gpu and device.type == "cpu":
            warning = f"it was given a GPU, but torch finds none on {platform.node()}: using the CPU. {find_gpus()[1]}"
            for reporter in self._claimed.values():
                reporter.warnings.append(warning.strip())
        if job.parents:
            setup, reporter = job.set_up(locate), self._claimed[job.spec.key]
            self._store(job, setup, derive(setup, job.parents, device, threads, self._writer, reporter))
        else:
            gpu_options = job.gpu_options if device.type == "cuda" else NO_GPU_OPTIONS
            train(self._members(locate), device, threads, gpu_options, job.stack)

    def _members(self, locate: Callable[[Path], Path]) -> Iterator[Member]:
        """One at a time, since a run that will watch another's network need not keep its own."""
        setup = None
        for job in self._job.members:
            if job.spec.key in self._claimed:
                setup = job.set_up(locate, same_data=setup)
                yield self._member(job, setup, locate)

    def _member(self, job: Job, setup: Setup, locate: Callable[[Path], Path]) -> Member:
        def setup_with(algorithm: Algorithm) -> Setup:
            return replace(job, spec=replace(job.spec, algorithm=algorithm)).set_up(locate, same_data=setup)

        reporter = self._claimed[job.spec.key]
        trained_with = digest([self._device_name, self._threads, torch.__version__, job.provenance.code])
        shared = SharedStates(job.sharing, setup, setup_with, reporter, self._device, trained_with, job.provenance.code)

        def resume(state: RunState) -> None:
            shared.start(state)
            self._unfinished.add(reporter, state)

        def finish(run: TrainedRun) -> None:
            self._unfinished.remove(reporter)
            seconds = reporter.seconds
            # No heartbeat follows the last point.
            reporter.announce(run.history)
            self._store(job, setup, outputs_of(run, setup, seconds, shared.reused))

        hooks = Hooks(
            resume,
            lambda state: self._unfinished.heartbeat(),
            shared.offer,
            shared.is_awaited,
            reporter.warnings.append,
        )
        return Member(setup, hooks, finish, job.position)

    def _store(self, job: Job, setup: Setup, outputs: RunOutputs) -> None:
        reporter = self._claimed[job.spec.key]
        record = make_record(
            self._metadata[job.spec.key],
            setup,
            outputs,
            device=self._device_name,
            threads=self._threads,
            host=platform.node(),
            training_key=job.training_key,
            resumed_from=reporter.resumed_from,
            warnings=reporter.warnings,
            companions=len(self._claimed) - 1,
            stack_size=job.stack.size if job.stack else 0,
        )
        files = dict(outputs.files)
        if job.provenance.keep_weights == "none":
            files.pop(RunFile.WEIGHTS, None)
        if setup.preprocessing:
            files[RunFile.PREPROCESSING] = json.dumps(setup.preprocessing).encode()
        last_pieces = {name: reporter.send(name, content) for name, content in files.items()}
        self._writer.finish(reporter.ticket, record, last_pieces)
