"""One attempt at a run: claim it, train with checkpoints, and hand the outcome to the writer."""

import io
import platform
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .devices import describe_device, out_of_memory_advice, take_device
from .learner import Learner, to_bytes
from .loop import Result, set_up, train
from .records import HISTORY, PREDICTIONS, WEIGHTS, Json, json_bytes
from .spec import Spec
from .writer import Claim, Writer

REPORT_SECONDS = 1.0


@dataclass(frozen=True)
class Job:
    """A spec, and what its key leaves out."""

    spec: Spec
    data_entry: Path
    weights_entry: Path | None
    threads: int
    gpu: float
    checkpoint_seconds: float
    provenance: Json


class Interrupted(BaseException):
    """The launch is stopping. Not an Exception, so that a user's `except` cannot swallow it."""


def attempt(job: Job, writer: Writer, locate: Callable[[Path], Path] = lambda entry: entry) -> None:
    """`locate` gives this node's copy of a cache entry."""
    key, ticket = job.spec.key, None
    about = {"key": key, "spec": job.spec.described, "provenance": job.provenance, "started": time.time()}
    try:
        claim = writer.claim(key, about)
        if claim is None:
            return
        ticket = claim.ticket
        device = take_device(job.gpu)
        setup = set_up(job.spec, locate(job.data_entry), job.weights_entry and locate(job.weights_entry))
        reporter = _Reporter(job, writer, claim)
        del claim
        result = train(setup, device, job.threads, reporter.start, reporter.pause)
        reporter.count_time(result.learner)
        machine = {"device": describe_device(device), "threads": job.threads, "host": platform.node()}
        record = about | _summary(result) | {"classes": setup.classes, "provenance": job.provenance | machine}
        writer.finish(key, ticket, record | {"resumed_from": reporter.resumed_from}, _files(result))
    except Interrupted:
        writer.leave(key, ticket)
    except (Exception, SystemExit) as error:
        advice = out_of_memory_advice(job.gpu) if isinstance(error, torch.OutOfMemoryError) else ""
        writer.leave(key, ticket, traceback.format_exc() + advice)


class _Reporter:
    def __init__(self, job: Job, writer: Writer, claim: Claim) -> None:
        self.job, self.writer, self.ticket, self.checkpoint = job, writer, claim.ticket, claim.checkpoint
        self.counted = self.reported = self.saved = time.monotonic()
        self.points_sent = -1
        self.saved_step = self.resumed_from = 0

    def start(self, learner: Learner) -> None:
        if self.checkpoint is not None:
            learner.restore(self.checkpoint)
        self.checkpoint = None
        self.saved_step = self.resumed_from = learner.step

    def count_time(self, learner: Learner) -> None:
        now = time.monotonic()
        learner.seconds += now - self.counted
        self.counted = now

    def pause(self, learner: Learner) -> None:
        now = time.monotonic()
        save = now - self.saved >= self.job.checkpoint_seconds and learner.step > self.saved_step
        if (save or now - self.reported >= REPORT_SECONDS) and not self._report(learner, save):
            self._report(learner, learner.step > self.saved_step)
            raise Interrupted

    def _report(self, learner: Learner, save: bool) -> bool:
        self.count_time(learner)
        history = learner.history if len(learner.history) != self.points_sent else None
        checkpoint = learner.checkpoint() if save else None
        go_on = self.writer.report(self.job.spec.key, self.ticket, learner.step, history, checkpoint)
        self.points_sent, self.reported = len(learner.history), time.monotonic()
        if save:
            self.saved, self.saved_step = self.reported, learner.step
        return go_on


def _summary(result: Result) -> Json:
    return {
        "outcome": result.outcome,
        "step": result.learner.step,
        "penalty_weight": result.learner.penalty_weight,
        "scores": result.scores,
        "seconds": round(result.learner.seconds, 3),
        "finished": time.time(),
    }


def _files(result: Result) -> dict[str, bytes]:
    files = {HISTORY: json_bytes({"points": result.learner.history})}
    if result.predictions:
        files |= {PREDICTIONS: _npz(result.predictions), WEIGHTS: to_bytes(result.learner.weights())}
    return files


def _npz(arrays: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **dict(sorted(arrays.items())))
    return buffer.getvalue()
