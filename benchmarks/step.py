"""A training step on one core: its FLOP rate against the matrix-multiply peak, and where its time goes.

SHIFTSWEEP_DATA=DIR python benchmarks/step.py [--compile]
"""

import copy
import sys
import tempfile
import time
from collections.abc import Callable

import torch
from harness import show
from table1_jobs import table1_jobs
from torch.utils.flop_counter import FlopCounterMode

from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.store.results import Results
from shiftsweep.trainables.training.evaluation import Evaluator
from shiftsweep.trainables.training.setup import set_up
from shiftsweep.trainables.training.trainer import RunTrainer
from shiftsweep.trainables.trial.job import Job


def seconds_of(work: Callable[[], object], repeats: int = 3) -> float:
    """The median, after one call to warm up."""
    times = []
    for _ in range(repeats + 1):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return sorted(times[1:])[repeats // 2]


def peak() -> float:
    """The faster of torch's two matrix multiplies: MKL is far from the peak on AMD processors."""
    torch.set_num_threads(1)
    square = torch.randn(2048, 2048)
    blocked = square.to_mkldnn()
    rates = [
        2 * 2048**3 / seconds_of(work, 9) / 1e9
        for work in (lambda: square @ square, lambda: torch._C._nn.mkldnn_linear(blocked, blocked))
    ]
    show("peak", mkl_gflops=rates[0], onednn_gflops=rates[1])
    return max(rates)


def flops_of(network: torch.nn.Module, inputs: torch.Tensor) -> float:
    """Of one example's forward and backward pass."""
    with FlopCounterMode(display=False) as counter:
        network(inputs)[0].sum().backward()
    return counter.get_total_flops() / len(inputs)


def measure(name: str, job: Job, peak_gflops: float) -> None:
    setup = set_up(job.spec, job.data_entry, job.weights_entry)
    # The engine may switch to convolutions that multiply less, so count the work on a copy as well.
    plain = copy.deepcopy(setup.network).train()
    with running(setup.network, torch.device("cpu"), "float32", setup.chunk, 1) as engine:
        trainer = RunTrainer(setup, engine)
        seconds = seconds_of(trainer.update)
        with torch.profiler.profile() as profile:
            trainer.update()
        spent = sorted(((event.self_cpu_time_total, event.key) for event in profile.key_averages()), reverse=True)
        shares = ", ".join(f"{key} {micros / sum(m for m, _ in spent):.1%}" for micros, key in spent[:8])

        sample = next(iter(setup.splits["ood_test"].values())).take(slice(8 * setup.chunk))
        scoring = seconds_of(lambda: Evaluator(engine).logits(sample), 1) / len(sample)
        images = job.spec.settings.batch_size * len(job.spec.train_envs)
        direct, executed = (
            images * flops_of(network, engine.feed(sample.take(slice(setup.chunk))))
            for network in (plain, setup.network)
        )
        show(
            name,
            step_seconds=seconds,
            direct_gflop=direct / 1e9,
            direct_of_peak=direct / 1e9 / seconds / peak_gflops,
            executed_of_peak=executed / 1e9 / seconds / peak_gflops,
            scoring_ms=1000 * scoring,
            profile=shares,
        )

        if "--compile" in sys.argv:
            setup.network.compile()
            started = time.perf_counter()
            trainer.update()
            show(
                f"{name} compiled",
                first_step_seconds=time.perf_counter() - started,
                step_seconds=seconds_of(trainer.update),
            )


if __name__ == "__main__":
    fastest = peak()
    with tempfile.TemporaryDirectory() as scratch:
        for run, job in table1_jobs(Results(scratch), "seeds=[0]", "algorithms.ERM=null"):
            measure(run.dataset, job, fastest)
