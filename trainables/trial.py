"""One attempt at a run: claim it, train with checkpoints, and hand the outcome to the writer."""

import platform
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from .devices import describe_device, out_of_memory_advice, take_device
from .gpu_paths import NO_GPU_PATHS, GpuPaths
from .loop import set_up, train
from .outputs import outputs_of
from .records import Json
from .reporter import Interrupted, Reporter
from .rescore import rescore
from .spec import Spec
from .writer import Writer


@dataclass(frozen=True)
class Job:
    """A spec, and what its key leaves out."""

    spec: Spec
    data_entry: Path
    weights_entry: Path | None
    cpu: float
    gpu: float
    checkpoint_seconds: float
    gpu_paths: GpuPaths
    provenance: Json
    training_key: str | None = None
    trained_as: str | None = None
    """The key of a finished run whose weights only need scoring."""


def attempt(
    job: Job,
    writer: Writer,
    locate: Callable[[Path], Path] = lambda entry: entry,
    on_point: Callable[[Json], None] | None = None,
) -> None:
    """`locate` gives this node's copy of a cache entry. `on_point` hears of each point of the curves."""
    key, ticket, threads = job.spec.key, None, max(1, int(job.cpu))
    about = {"key": key, "spec": job.spec.described, "provenance": job.provenance, "started": time.time()}
    try:
        claim = writer.claim(key, about)
        if claim is None:
            return
        ticket = claim.ticket
        reporter = Reporter(key, writer, claim, job.checkpoint_seconds, on_point)
        device = take_device(job.gpu)
        if job.gpu and device.type == "cpu":
            reporter.warnings.append(f"it was given a GPU, but torch finds none on {platform.node()}: using the CPU")
        setup = set_up(job.spec, locate(job.data_entry), job.weights_entry and locate(job.weights_entry))
        if donor := job.trained_as:
            summary, files = rescore(setup, device, threads, lambda name: writer.read(donor, name))
        else:
            paths = job.gpu_paths if device.type == "cuda" else NO_GPU_PATHS
            result = train(setup, device, threads, reporter.start, reporter.pause, paths)
            reporter.count_time(result.learner)
            reporter.announce(result.learner)
            summary, files = outputs_of(result)
        machine = {"device": describe_device(device), "threads": threads, "host": platform.node()}
        shifts = {name: shift for name, shift in setup.data.shifts.items() if name in job.spec.test_envs}
        record = (
            about
            | summary
            | {
                "classes": setup.data.classes,
                "shifts": shifts,
                "provenance": job.provenance | machine,
                "training_key": job.training_key,
                "resumed_from": reporter.resumed_from,
                "warnings": reporter.warnings,
                "finished": time.time(),
            }
        )
        writer.finish(key, ticket, record, files)
    except Interrupted:
        writer.leave(key, ticket)
    except (Exception, SystemExit) as error:
        advice = out_of_memory_advice(job.gpu) if isinstance(error, torch.OutOfMemoryError) else ""
        writer.leave(key, ticket, traceback.format_exc() + advice)
