"""A head's step beside a bare torch loop with the same loss: 384 features, and 32 examples from each of 3 environments.

python benchmarks/head_step.py [--profile]
"""

import json
import sys
import tempfile
import time
from functools import partial
from itertools import combinations
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from harness import shares_of, show
from table1_jobs import table1_jobs
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from shiftsweep.trainables.backend import engine
from shiftsweep.trainables.store.results import Results
from shiftsweep.trainables.training import trainer
from shiftsweep.trainables.training.loop import Member, train
from shiftsweep.trainables.training.readout import Hooks
from shiftsweep.trainables.training.state import RunState
from shiftsweep.trainables.trial.job import Job

FEATURES, CLASSES, ENVIRONMENTS, BATCH, EXAMPLES = 384, 7, 3, 32, 500
STEPS, ROUNDS = 300, 9
HIDDEN = {"ERM": 0, "IRMv1": 0, "CORAL": 128}
"""CORAL acts on learned features, so it needs a hidden layer."""

RANDOM = np.random.default_rng(0)
INPUTS = RANDOM.standard_normal((ENVIRONMENTS + 1, EXAMPLES, FEATURES), np.float32)
LABELS = RANDOM.integers(CLASSES, size=INPUTS.shape[:2])


def penalty(name: str, logits: Tensor, labels: Tensor, features: Tensor) -> Tensor:
    if name == "IRMv1":
        grads = (logits.softmax(1) * logits).sum(1) - logits.gather(1, labels[:, None])[:, 0]
        return torch.stack([own[::2].mean() * own[1::2].mean() for own in grads.split(BATCH)]).mean()
    moments = [(own.mean(0), own.T.cov()) for own in features.split(BATCH)]
    pairs = combinations(moments, 2)
    return torch.stack([(a[0] - b[0]).square().mean() + (a[1] - b[1]).square().mean() for a, b in pairs]).mean()


def bare_seconds(name: str, fused: bool) -> float:
    """As one would write it for a single experiment: one draw and one cross-entropy for all environments."""
    width = HIDDEN[name]
    body = nn.Sequential(nn.Linear(FEATURES, width), nn.ReLU()) if width else nn.Identity()
    head = nn.Linear(width or FEATURES, CLASSES)
    optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()], fused=fused or None)
    inputs, all_labels = torch.from_numpy(INPUTS).flatten(0, 1), torch.from_numpy(LABELS).flatten()
    starts = EXAMPLES * torch.arange(ENVIRONMENTS).repeat_interleave(BATCH)
    started = time.process_time()
    for _ in range(STEPS):
        rows = starts + torch.randint(EXAMPLES, starts.shape)
        features, labels = body(inputs[rows]), all_labels[rows]
        logits = head(features)
        loss = cross_entropy(logits, labels)
        if name != "ERM":
            loss = loss + penalty(name, logits, labels, features)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return (time.process_time() - started) / STEPS


def write_features(folder: Path, hidden: int) -> dict[str, Any]:
    """Returns the dataset's block of a sweep file."""
    environments = np.repeat(np.arange(len(INPUTS)), EXAMPLES)
    np.savez(folder / "a.npz", inputs=np.concatenate(INPUTS), labels=LABELS.ravel(), environments=environments)
    model = {"use": "mlp", "depth": 1, "width": hidden} if hidden else {"use": "mlp", "depth": 0}
    return {"use": "Arrays", "path": "a.npz", "test_envs": [ENVIRONMENTS], "model": model, "batch_size": BATCH}


def job_of(name: str, folder: Path) -> Job:
    data = write_features(folder, HIDDEN[name])
    steps = {"max_steps": STEPS + 1, "eval_every": 10 * STEPS}
    sweep = {"seeds": [0], "datasets": {"Features": data | steps}, "algorithms": {name: {}}}
    (folder / "sweep.yaml").write_text(json.dumps(sweep))
    [(_, job)] = table1_jobs(Results(folder), preset=str(folder / "sweep.yaml"))
    return job


def our_seconds(job: Job) -> float:
    """The real loop, from the end of its first step to the end of its last, and so without scoring."""
    times: dict[int, float] = {}

    def note(state: RunState) -> None:
        if state.trainer.step in (1, STEPS + 1):
            times.setdefault(state.trainer.step, time.process_time())

    train([Member(job.set_up(), Hooks(heartbeat=note), finish=lambda run: None)], torch.device("cpu"))
    return (times[STEPS + 1] - times[1]) / STEPS


def shares(job: Job) -> dict[str, float]:
    parts = {
        "batch": (trainer.RunTrainer, "next_batch"),
        "seeding": (trainer, "seed_globals"),
        "forward": (engine.Engine, "whole_batch"),
        "splitting": (trainer, "make_step"),
        "loss": (type(job.spec.algorithm), "loss"),
        "backward": (engine, "_differentiate"),
        "optimizer": (trainer.RunTrainer, "optimizer_step"),
    }
    return shares_of(parts, lambda: sum(our_seconds(job) for _ in range(ROUNDS)) * (STEPS + 1))


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        for name in HIDDEN:
            job = job_of(name, Path(scratch))
            loops = [partial(our_seconds, job), partial(bare_seconds, name, False), partial(bare_seconds, name, True)]
            # In turns, so that a drift in the machine's speed cancels.
            ours, bare, fused = np.array([[loop() for loop in loops] for _ in range(ROUNDS)]).T
            times = {"ms": ours, "bare_ms": bare, "fused_ms": fused}
            ratios = {"ratio": median(ours / bare), "ratio_to_fused": median(ours / fused)}
            show(name, **{title: 1000 * median(each) for title, each in times.items()}, **ratios)
            if "--profile" in sys.argv:
                show(f"{name}, shares of a step", **shares(job))
