"""Processor time of adapting ResNet-18 to 640 images of PACS, beside a bare torch loop on tensors that are ready.

    SHIFTSWEEP_DATA=DIR taskset -c 0 python benchmarks/adaptation_cost.py

The head is untrained, which takes as long.
"""

import copy
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import torch
from harness import show
from table1_jobs import table1_jobs
from torch import Tensor, nn

from shiftsweep.trainables.adaptation import ADAPTERS
from shiftsweep.trainables.adaptation.running import Adapting
from shiftsweep.trainables.adaptation.shot import pseudo_labels
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.models import Network
from shiftsweep.trainables.store.results import Results
from shiftsweep.trainables.training.evaluation import Evaluator

IMAGES, ROUNDS = 640, 5


def entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * probabilities.clamp_min(1e-9).log()).sum(dim=-1)


@torch.no_grad()
def bare_bn(network: Network, batches: list[Tensor]) -> None:
    for inputs in batches:
        network(inputs)


def bare_tent(network: Network, batches: list[Tensor]) -> None:
    network.requires_grad_(False)
    norms = nn.ModuleList(layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d))
    optimizer = torch.optim.SGD(norms.requires_grad_().parameters(), 2.5e-4, momentum=0.9)
    for inputs in batches:
        optimizer.zero_grad()
        entropy(network(inputs)[0].softmax(dim=1)).mean().backward()
        optimizer.step()


def bare_shot(network: Network, batches: list[Tensor]) -> None:
    network.head.requires_grad_(False)
    optimizer = torch.optim.SGD(network.body.parameters(), 1e-3, momentum=0.9, weight_decay=1e-3, nesterov=True)
    with torch.no_grad():
        labels = pseudo_labels(*map(torch.cat, zip(*map(network.eval(), batches), strict=True)))
    for inputs, targets in zip(batches, labels.split(len(batches[0])), strict=True):
        logits = network.train()(inputs)[0]
        information = entropy(logits.softmax(dim=1).mean(dim=0)) - entropy(logits.softmax(dim=1)).mean()
        optimizer.zero_grad()
        (0.3 * nn.functional.cross_entropy(logits, targets) - information).backward()
        optimizer.step()
    bare_bn(network.eval(), batches)


def seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        _, job = next(table1_jobs(Results(Path(folder)), "seeds=[0]", "test_envs=[sketch]", preset="adaptation"))
        setup = job.set_up()
    target = setup.splits["ood_test"]["sketch"].take(slice(IMAGES))
    with running(setup.network, torch.device("cpu"), "float32", setup.chunk, 1) as engine:
        for name, options, bare in [("bn", {}, bare_bn), ("tent", {}, bare_tent), ("shot", {"epochs": 1}, bare_shot)]:
            ours = Adapting(ADAPTERS[name](**options), Evaluator(engine), len(setup.data.classes), False)
            batches, rounds = list(ours.stream([target], 0)), []
            for _ in range(ROUNDS):
                plain = partial(bare, copy.deepcopy(setup.network).train(), batches)
                rounds.append((seconds(partial(ours.logits, ours.stream([target], 0))), seconds(plain)))
            show(name, seconds=median(each[0] for each in rounds), ratio=median(a / b for a, b in rounds))
