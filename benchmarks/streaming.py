"""Whether decoding on demand keeps up with training: Table 1's ResNet-18 on PACS, decoded beforehand and streamed.

SHIFTSWEEP_DATA=DIR python benchmarks/streaming.py
"""

import statistics
import tempfile
import time

import torch
from harness import show
from table1_jobs import table1_jobs

from shiftsweep.datasets.base import Examples
from shiftsweep.datasets.loading.feed import Feed
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.store.results import Results
from shiftsweep.trainables.training.setup import set_up
from shiftsweep.trainables.training.trainer import RunTrainer
from shiftsweep.trainables.trial.job import Job

STEPS = 5


class TimedFeed(Feed):
    waited = 0.0

    def __call__(self, examples: Examples) -> torch.Tensor:
        started = time.perf_counter()
        inputs = super().__call__(examples)
        self.waited += time.perf_counter() - started
        return inputs


def measure(name: str, job: Job) -> None:
    setup, steps = set_up(job.spec, job.data_entry, None), []
    with running(setup.network, torch.device("cpu"), "float32", setup.chunk, 1) as engine:
        trainer = RunTrainer(setup, engine)
        for _ in range(1 + STEPS):
            engine.feed, started = TimedFeed(), time.process_time()
            trainer.update()
            steps.append((time.process_time() - started, engine.feed.waited))
    seconds, waited = map(statistics.median, zip(*steps[1:], strict=True))
    started = time.process_time()
    images = sum(len(examples.take(slice(None, None, 10)).inputs) for examples in setup.data.environments.values())
    reading = (time.process_time() - started) / images
    show(name, step_processor_seconds=seconds, waiting_ms=1000 * waited, image_processor_ms=1000 * reading)


if __name__ == "__main__":
    settings = ("seeds=[0]", "datasets.RotatedMNIST=null", "datasets.PACS.model={use: resnet18, pretrained: false}")
    with tempfile.TemporaryDirectory() as scratch:
        for kept in (True, False):
            _, first = next(table1_jobs(Results(scratch), *settings, f"datasets.PACS.keep_decoded={kept}"))
            measure("decoded" if kept else "streamed", first)
