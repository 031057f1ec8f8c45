"""Table 1's PACS runs, with their training environments scored on augmented images, as DomainBed scores them.

SHIFTSWEEP_DATA=DIR python benchmarks/augmented_scores.py RESULTS_WITH_WEIGHTS
"""

import sys

import numpy as np
import torch
from harness import show
from table1_jobs import table1_jobs

from shiftsweep.datasets.base import Examples
from shiftsweep.datasets.batches import training_batch
from shiftsweep.trainables.engine import Engine, running
from shiftsweep.trainables.loop import set_up
from shiftsweep.trainables.metrics import lookup, score
from shiftsweep.trainables.records import WEIGHTS, Results
from shiftsweep.trainables.trial import Job


@torch.no_grad()
def augmented_logits(engine: Engine, name: str, examples: Examples, seed: int) -> np.ndarray:
    parts = []
    for start in range(0, len(examples), engine.chunk):
        chunk = {name: examples.take(slice(start, start + engine.chunk))}
        parts.append(engine.network.eval()(training_batch(chunk, None, True, seed, start, engine.feed).inputs)[0])
    return torch.cat(parts).numpy()


def measure(name: str, job: Job, results: Results) -> None:
    setup = set_up(job.spec, job.data_entry, job.weights_entry)
    setup.network.load_state_dict(torch.load(results.run_folder(job.spec.key) / WEIGHTS, weights_only=True))
    with running(setup.network, torch.device("cpu"), "float32", setup.chunk, 1) as engine:
        for split in ("id_train", "id_valid"):
            scores = {
                env: score(augmented_logits(engine, f"{split}/{env}", examples, job.spec.seed), examples.labels)
                for env, examples in setup.splits[split].items()
            }
            means = {metric: 100 * lookup({split: scores}, f"{split}/{metric}") for metric in ("acc", "ece")}
            show(f"{name} {split}", **means)


if __name__ == "__main__":
    results = Results(sys.argv[1])
    for run, job in table1_jobs(results, "datasets.RotatedMNIST=null"):
        if (results.run_folder(run.key) / WEIGHTS).exists():
            measure(f"{run.algorithm} seed {run.spec.seed}", job, results)
