"""One attempt at a run: claim it, train with checkpoints, and hand the outcome to the writer."""

import json
import platform
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from ...datasets.core.options import digest
from ...datasets.loading.features import FeatureEntries, open_features
from ..backend.devices import describe_device, find_gpus, take_device
from ..backend.gpu_options import NO_GPU_OPTIONS, GpuOptions
from ..spec import Spec
from ..store.layout import RunFile
from ..store.records import HistoryPoint, Provenance, RunMetadata, StoredSpec
from ..store.writer import Writer
from ..training.loop import train
from ..training.setup import Setup, set_up
from .outputs import RunOutputs, make_record, outputs_of
from .reporter import Interrupted, Reporter
from .rescore import rescore
from .sharing import SharedStates, Sharing


@dataclass(frozen=True)
class Job:
    """A run's spec, plus what is not in its key: where its data is, and its resources."""

    spec: Spec
    data_entry: Path
    """The cache folder of the decoded data."""
    weights_entry: Path | None
    """The cache folder of the pretrained weights."""
    cpu: float
    gpu: float
    """A share of one card."""
    checkpoint_seconds: float
    stall_seconds: float
    gpu_options: GpuOptions
    provenance: Provenance
    training_key: str | None = None
    trained_as: str | None = None
    """The key of a finished run whose weights only need scoring."""
    feature_entries: FeatureEntries | None = None
    """The cache folders of a frozen backbone's features. The job then has no `weights_entry`."""
    sharing: Sharing | None = None
    """None if it trains alone."""

    def set_up(self, locate: Callable[[Path], Path] = lambda entry: entry) -> Setup:
        """`locate` gives this node's copy of a cache entry."""
        entries = {position: list(map(locate, paths)) for position, paths in (self.feature_entries or {}).items()}
        weights = self.weights_entry and locate(self.weights_entry)
        return set_up(self.spec, locate(self.data_entry), weights, open_features(entries))

    def metadata(self) -> RunMetadata:
        spec = StoredSpec.model_validate(self.spec.described)
        return RunMetadata(key=self.spec.key, spec=spec, provenance=self.provenance, started=time.time())


def attempt(
    job: Job,
    writer: Writer,
    locate: Callable[[Path], Path] = lambda entry: entry,
    on_point: Callable[[HistoryPoint], None] | None = None,
    will_retry: Callable[[BaseException], bool] = lambda error: False,
) -> str | None:
    """Train or rescore a job's run, unless it is finished or another launch has it.

    Returns the traceback if that raised. The run is then stored as failed, or as interrupted if `will_retry` says so.
    `locate` gives this node's copy of a cache entry. `on_point` gets each new point of the curves, before the
    writer is asked whether to go on.
    """
    key, ticket, threads, metadata = job.spec.key, None, max(1, int(job.cpu)), job.metadata()
    setup: Setup | None
    try:
        claim = writer.claim(metadata)
        if claim is None:
            return None
        ticket = claim.ticket
        reporter = Reporter(key, writer, claim, job.checkpoint_seconds, on_point)
        device = take_device(job.gpu)
        if job.gpu and device.type == "cpu":
            warning = f"it was given a GPU, but torch finds none on {platform.node()}: using the CPU. {find_gpus()[1]}"
            reporter.warnings.append(warning.strip())
        setup = job.set_up(locate)
        if source_run := job.trained_as:
            outputs = rescore(setup, device, threads, source_run, writer, reporter.rescoring_heartbeat)
        else:
            outputs = _train(job, setup, device, threads, reporter)
        record = make_record(
            metadata,
            setup,
            outputs,
            device=describe_device(device),
            threads=threads,
            host=platform.node(),
            training_key=job.training_key,
            resumed_from=reporter.resumed_from,
            warnings=reporter.warnings,
        )
        files = dict(outputs.files)
        if job.provenance.keep_weights == "none":
            files.pop(RunFile.WEIGHTS, None)
        if setup.preprocessing:
            files[RunFile.PREPROCESSING] = json.dumps(setup.preprocessing).encode()
        writer.finish(ticket, record, {name: reporter.send(name, content) for name, content in files.items()})
    except Interrupted:
        writer.release(key, ticket)
        return None
    except (Exception, SystemExit) as error:
        cause = traceback.format_exc()
        device_is_full = isinstance(error, torch.OutOfMemoryError) and not 0 < job.gpu < 1
        if device_is_full:
            cause += "Out of memory with a whole device. Lower batch_size, or use a larger GPU.\n"
        if not (device_is_full and job.gpu and job.gpu_options.resident_data == "auto"):
            writer.release(key, ticket, None if will_retry(error) else cause)
            return cause
        writer.release(key, ticket)
    else:
        return None
    # Data that was kept on the card unasked must not be what fails a run. The setup holds this attempt's network.
    setup = None
    without_data = replace(job, gpu_options=job.gpu_options._replace(resident_data=False))
    return attempt(without_data, writer, locate, on_point, will_retry)


def _train(job: Job, setup: Setup, device: torch.device, threads: int, reporter: Reporter) -> RunOutputs:
    gpu_options = job.gpu_options if device.type == "cuda" else NO_GPU_OPTIONS
    trained_with = digest([describe_device(device), threads, torch.__version__, job.provenance.code])
    shared = SharedStates(job.sharing, setup, reporter, device, trained_with)
    run = train(setup, device, threads, shared.start, reporter.heartbeat, gpu_options, shared.offer)
    seconds = reporter.seconds
    # No heartbeat follows the last point.
    reporter.announce(run.history)
    return outputs_of(run, setup, seconds, shared.reused)
