"""32 learning rates of a linear head as one stack, beside one run and, given a checkout, DomainBed's `update`.

    python benchmarks/stacks.py [DOMAINBED] [--profile]

The features are those of head_step.py. Each launch runs in this process, as under --debug, so the processor times
cover planning, training, scoring and storing, but not imports, Ray and MLflow.
"""

import argparse
import json
import math
import sys
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from harness import shares_of, show
from head_step import BATCH, CLASSES, ENVIRONMENTS, EXAMPLES, FEATURES, INPUTS, LABELS, write_features

from shiftsweep.sweeps.config.launch_options import LaunchOptions
from shiftsweep.sweeps.execution.in_process import InProcess
from shiftsweep.sweeps.launch import launch
from shiftsweep.trainables.training.evaluation import Evaluator
from shiftsweep.trainables.training.stack import Stack
from shiftsweep.trainables.training.trainer import RunTrainer
from shiftsweep.trainables.trial.attempt import _Trial

STEPS, ROUNDS = 1000, 3
RATES = np.geomspace(1e-5, 1e-1, 32).tolist()
PARTS = {
    "batch": (RunTrainer, "next_batch"),
    "forward and loss": (Stack, "_loss"),
    "backward": (torch.autograd, "grad"),
    "optimizers": (RunTrainer, "optimizer_step"),
    "scoring": (Evaluator, "evaluate"),
    "storing": (_Trial, "_store"),
}


def our_seconds(algorithm: str, rates: list[float]) -> float:
    """From the first run's claim to the last one's record."""
    spent, run = [], InProcess.run

    def timed(*arguments: Any) -> None:
        started = time.process_time()
        run(*arguments)
        spent.append(time.process_time() - started)

    with tempfile.TemporaryDirectory() as scratch, patch.object(InProcess, "run", timed), redirect_stdout(StringIO()):
        data = write_features(Path(scratch), hidden=0) | {
            "max_steps": STEPS,
            "lr": {"grid_search": rates},
            "stack_size": 32,
        }
        sweep = {"seeds": [0], "datasets": {"Features": data}, "algorithms": {algorithm: {}}}
        (path := Path(scratch, "sweep.yaml")).write_text(json.dumps(sweep))
        assert launch(LaunchOptions(sweep=str(path), results=Path(scratch, "results"), debug=True, mlflow=False)) == 0
    return sum(spent)


def domainbed_seconds(algorithm: str) -> float:
    """One run's calls of `update` alone, on batches that are ready."""
    from domainbed import algorithms, hparams_registry, networks

    features = torch.nn.Identity()
    features.n_outputs = FEATURES
    name = algorithm.removesuffix("v1")
    with patch.object(networks, "Featurizer", return_value=features):
        options = hparams_registry.default_hparams(name, "RotatedMNIST")
        model = algorithms.get_algorithm_class(name)((FEATURES,), CLASSES, ENVIRONMENTS, options)
    inputs, labels = torch.from_numpy(INPUTS), torch.from_numpy(LABELS)
    rows = torch.randint(EXAMPLES, (50, ENVIRONMENTS, BATCH))
    batches = [[(inputs[env, own], labels[env, own]) for env, own in enumerate(step)] for step in rows]
    started = time.process_time()
    for step in range(STEPS):
        model.update(batches[step % len(batches)])
    return time.process_time() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", nargs="?")
    parser.add_argument("--profile", action="store_true")
    options = parser.parse_args()
    sys.path += filter(None, [options.checkout])
    torch.set_num_threads(1)
    our_seconds("ERM", RATES[:1])
    for name in ("ERM", "IRMv1"):
        # In turns, so that a drift in the machine's speed cancels.
        theirs_of = domainbed_seconds if options.checkout else lambda name: math.nan
        rounds = [(our_seconds(name, [1e-3]), our_seconds(name, RATES), theirs_of(name)) for _ in range(ROUNDS)]
        single, stack, theirs = np.array(rounds).T
        ratios = {"in_single_runs": median(stack / single), "times_domainbed": median(len(RATES) * theirs / stack)}
        show(name, single=median(single), stack=median(stack), domainbed_run=median(theirs), **ratios)
        if options.profile:
            show(f"{name}, shares of a stack", **shares_of(PARTS, partial(our_seconds, name, RATES)))
