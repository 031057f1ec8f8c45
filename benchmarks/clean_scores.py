"""The runs of table1-resnet50, with their training styles scored on clean images and not on augmented ones.

SHIFTSWEEP_DATA=DIR python benchmarks/clean_scores.py RESULTS_WITH_WEIGHTS [KEY=VALUE ...]
"""

import sys
from dataclasses import replace

import torch
from harness import show
from table1_jobs import table1_jobs

from shiftsweep.trainables.backend.devices import take_device
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.metrics import lookup
from shiftsweep.trainables.store.layout import RunFile
from shiftsweep.trainables.store.results import Results
from shiftsweep.trainables.training.evaluation import Evaluator
from shiftsweep.trainables.training.setup import set_up
from shiftsweep.trainables.trial.job import Job


def measure(name: str, job: Job, results: Results) -> None:
    clean = replace(job.spec, settings=job.spec.settings.model_copy(update={"eval_augment": False}))
    setup = set_up(clean, job.data_entry, job.weights_entry)
    setup.network.load_state_dict(torch.load(results.run_file(job.spec.key, RunFile.WEIGHTS), weights_only=True))
    splits = {split: setup.splits[split] for split in ("id_train", "id_valid")}
    with running(setup.network, take_device(1), "float32", setup.chunk, torch.get_num_threads()) as engine:
        scores, _ = Evaluator(engine).evaluate(splits)
    metrics = [f"{split}/{metric}" for metric in ("acc", "ece") for split in splits]
    show(name, **{metric: 100 * lookup(scores, metric) for metric in metrics})


if __name__ == "__main__":
    results = Results(sys.argv[1])
    for run, job in table1_jobs(results, *sys.argv[2:], preset="table1-resnet50"):
        if results.has(run.key, RunFile.WEIGHTS):
            measure(f"{run.algorithm} seed {run.spec.seed}", job, results)
