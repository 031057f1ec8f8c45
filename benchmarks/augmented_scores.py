"""Table 1's PACS runs, with their training environments scored on augmented images, as DomainBed scores them.

SHIFTSWEEP_DATA=DIR python benchmarks/augmented_scores.py RESULTS_WITH_WEIGHTS
"""

import sys
from statistics import fmean

import numpy as np
import torch
from harness import show

from shiftsweep.datasets.base import Examples
from shiftsweep.datasets.batches import training_batch
from shiftsweep.datasets.folders import Folders
from shiftsweep.sweeps.adaptive import Agenda
from shiftsweep.sweeps.jobs import Jobs
from shiftsweep.sweeps.plan import Planner
from shiftsweep.sweeps.sweep_file import find, read_sweep
from shiftsweep.trainables.engine import Engine, running
from shiftsweep.trainables.loop import set_up
from shiftsweep.trainables.metrics import score
from shiftsweep.trainables.records import WEIGHTS, Results
from shiftsweep.trainables.trial import Job

CHUNK = 16


@torch.no_grad()
def augmented_logits(engine: Engine, name: str, examples: Examples, seed: int) -> np.ndarray:
    parts = []
    for start in range(0, len(examples), CHUNK):
        chunk = {name: examples.take(slice(start, start + CHUNK))}
        parts.append(engine.network.eval()(training_batch(chunk, None, True, seed, start, engine.feed).inputs)[0])
    return torch.cat(parts).numpy()


def measure(name: str, job: Job, results: Results) -> None:
    setup = set_up(job.spec, job.data_entry, job.weights_entry)
    setup.network.load_state_dict(torch.load(results.run_folder(job.spec.key) / WEIGHTS, weights_only=True))
    with running(setup.network, torch.device("cpu"), "float32", CHUNK, 1) as engine:
        for split in ("id_train", "id_valid"):
            scores = [
                score(augmented_logits(engine, f"{split}/{environment}", examples, job.spec.seed), examples.labels)
                for environment, examples in setup.splits[split].items()
            ]
            show(f"{name} {split}", **{metric: 100 * fmean(s[metric] for s in scores) for metric in ("acc", "ece")})


if __name__ == "__main__":
    results = Results(sys.argv[1])
    planner = Planner(read_sweep(find("table1"), ["datasets.RotatedMNIST=null"]), Folders.choose())
    jobs = Jobs(planner, results)
    for run in Agenda(planner, results).runs():
        if (results.run_folder(run.key) / WEIGHTS).exists():
            measure(f"{run.algorithm} seed {run.spec.seed}", jobs.job(run), results)
