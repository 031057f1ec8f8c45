"""A training step and scoring, under the defaults and under each single change to them."""

import gc
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch
from table1_jobs import table1_jobs

from shiftsweep.trainables.backend.devices import NO_GPU_OPTIONS, take_device
from shiftsweep.trainables.backend.engine import laid_out, running
from shiftsweep.trainables.store.results import Results
from shiftsweep.trainables.training.comparison import FIRST_COMPARED_STEPS
from shiftsweep.trainables.training.evaluation import Evaluator
from shiftsweep.trainables.training.replay import trainer_for
from shiftsweep.trainables.training.trainer import RunTrainer

from .context import LOG, ON_GPU, SCRATCH
from .log import Result
from .summary import DEFAULTS, DEFAULTS_AGAIN

BLOCK_SECONDS = 0.4 if ON_GPU else 0


@dataclass(frozen=True)
class Workload:
    environments: int
    """The last is the test environment."""
    shape: tuple[int, int, int, int]
    """Of one environment's images."""
    settings: dict[str, Any]


RESNET = {"model": {"use": "resnet50", "pretrained": False, "freeze_bn": True}, "augment": True, "lr": 1e-6}
VIT = {"use": "timm", "name": "vit_base_patch16_224", "pretrained": False}
WORKLOADS = {
    "mnist_cnn": Workload(6, (8192, 28, 28, 1), {"model": "mnist_cnn", "batch_size": 64}),
    "resnet50": Workload(4, (256, 224, 224, 3), RESNET | {"batch_size": 32}),
    "vit_b16": Workload(4, (256, 224, 224, 3), RESNET | {"batch_size": 32, "model": VIT}),
}
REHEARSED = {
    "mnist_cnn": Workload(3, (20, 12, 12, 1), {"model": "mnist_cnn", "batch_size": 2}),
    "resnet50": Workload(3, (10, 16, 16, 3), RESNET | {"batch_size": 2}),
    "vit_b16": Workload(3, (10, 16, 16, 3), RESNET | {"batch_size": 2, "model": VIT | {"img_size": 16, "depth": 1}}),
}


def let_cudnn_search(trainer: RunTrainer) -> None:
    torch.backends.cudnn.benchmark = True


def swap_layout(trainer: RunTrainer) -> None:
    engine = trainer.engine
    engine.layout = torch.contiguous_format if engine.layout == torch.channels_last else torch.channels_last
    laid_out(engine.network, engine.layout)


@dataclass(frozen=True)
class Change:
    settings: list[str] = field(default_factory=list)
    adjust: Callable[[RunTrainer], None] = lambda trainer: None
    """For what no setting offers. It is called before the first step."""


CHANGES = {
    "steps": {DEFAULTS: Change(), "precision: float32": Change(["precision=float32"])},
    "changes": {
        DEFAULTS_AGAIN: Change(),
        "compile: true": Change(["compile=true"]),
        "cuda_graphs: false": Change(["cuda_graphs=false"]),
        "resident_data: false": Change(["resident_data=false"]),
        "the other memory layout": Change(adjust=swap_layout),
    },
    "cudnn_benchmark": {"cudnn.benchmark": Change(adjust=let_cudnn_search)},
}


def sweep_file(network: str) -> str:
    """IRMv1 on random images."""
    workload, path = (WORKLOADS if ON_GPU else REHEARSED)[network], SCRATCH / f"{network}.yaml"
    if not path.exists():
        rows, *image = workload.shape
        environments = np.repeat([f"e{number}" for number in range(workload.environments)], rows)
        inputs = np.random.default_rng(0).integers(256, size=(len(environments), *image), dtype=np.uint8)
        np.savez(path.with_suffix(".npz"), inputs=inputs, labels=np.arange(len(inputs)) % 5, environments=environments)
        dataset = {"use": "Arrays", "path": f"{network}.npz", "test_envs": [environments[-1]]} | workload.settings
        path.write_text(json.dumps({"seeds": [0], "datasets": {"Noise": dataset}, "algorithms": {"IRMv1": {}}}))
    return str(path)


def seconds_of(work: Callable[[], object], calls: int = 1) -> float:
    """The mean. A GPU runs behind Python, so the end waits for it."""
    started = time.perf_counter()
    for _ in range(calls):
        work()
    if ON_GPU:
        torch.cuda.synchronize()
    return (time.perf_counter() - started) / calls


def steady_seconds_of(work: Callable[[], object]) -> float:
    """The median of three blocks of calls."""
    calls = max(1, round(BLOCK_SECONDS / seconds_of(work)))
    return median(seconds_of(work, calls) for _ in range(3 if ON_GPU else 1))


@contextmanager
def training(network: str, change: Change) -> Iterator[RunTrainer]:
    # Or `auto` might begin to compile while it is timed.
    settings = ["compile=false", *change.settings]
    [(_, job)] = table1_jobs(Results(SCRATCH / "timings"), *settings, preset=sweep_file(network))
    device, setup, options = take_device(ON_GPU), job.set_up(), job.gpu_options if ON_GPU else NO_GPU_OPTIONS
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
    with running(setup.network, device, setup.precision, setup.chunk, 1, options) as engine:
        change.adjust(trainer := trainer_for(setup, engine, warn=_fail))
        yield trainer


def _fail(warning: str) -> None:
    """The figure would be of another path than its name says."""
    raise RuntimeError(warning)


def measure(network: str, change: Change) -> Result:
    with training(network, change) as trainer:
        [test] = trainer.setup.splits["ood_test"].values()
        score = partial(Evaluator(trainer.engine).logits, test)
        # The first steps may capture a graph, and compare it with the plain pass.
        first_use = FIRST_COMPARED_STEPS * seconds_of(trainer.update, FIRST_COMPARED_STEPS) + seconds_of(score)
        step, scoring = steady_seconds_of(trainer.update), steady_seconds_of(score)
    peak = torch.cuda.max_memory_allocated()
    del trainer, score
    return {
        "step_ms": 1e3 * step,
        "scoring_us": 1e6 * scoring / len(test),
        "first_use_seconds": first_use,
        "peak_gb": peak / 1e9,
        "left_gb": torch.cuda.memory_allocated() / 1e9,
    }


if __name__ == "__main__":
    [part] = sys.argv[1:]
    # As in a worker, so that the collection before each case is quick.
    gc.freeze()
    cases = {
        f"{name} / {network}": partial(measure, network, change)
        for name, change in CHANGES[part].items()
        for network in WORKLOADS
    }
    LOG.run(part, cases)
