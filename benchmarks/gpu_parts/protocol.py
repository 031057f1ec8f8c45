"""DomainBed's protocol with ResNet-50, on images of PACS's number and size: 300 steps and their evaluation."""

import sys
from pathlib import Path

import numpy as np
from against_domainbed import Case, domainbed
from PIL import Image

from shiftsweep.datasets.builtin.domain_images import PACS
from shiftsweep.trainables.store.results import Results

from .context import DOMAINBED, LOG, ON_GPU, SCRATCH
from .log import Result
from .sweeps import to_the_table

ROUND, BATCH = (300, 32) if ON_GPU else (2, 2)
OWN_LOSS = """
from shiftsweep.trainables.algorithms import Algorithm, Loss

class WorstRisk(Algorithm):
    def loss(self, step):
        return Loss(step.risks.mean(), penalty=step.risks.max(), weight=0.5)
"""
ALGORITHMS = {
    "ERM": {},
    "IRMv1": {},
    "CORAL": {},
    "DANN": {},
    "SWAD": {"use": "ERM", "average": {"use": "swad", "every": max(1, ROUND // 3), "n_tolerance": 100}, "lr": 4e-5},
    "Own": {"use": f"{SCRATCH / 'own.py'}:WorstRisk"},
}
"""SWAD has a rate of its own, or it would share ERM's steps."""


def images() -> Path:
    """Smooth noise, which takes about as long to decode as a photograph."""
    if not (root := SCRATCH / "PACS").exists():
        random = np.random.default_rng(0)
        for style, counts in PACS.counts.items():
            for label, count in enumerate(counts):
                (folder := root / style / str(label)).mkdir(parents=True)
                for number in range(count if ON_GPU else 2):
                    noise = Image.fromarray(random.integers(256, size=(24, 24, 3), dtype=np.uint8))
                    noise.resize((227, 227), Image.Resampling.BILINEAR).save(folder / f"{number}.jpg")
    return root


def ours() -> Result:
    """The second round of each run. The protocol's 5,001 steps would be compiled unasked."""
    (SCRATCH / "own.py").write_text(OWN_LOSS)
    data = {"use": "ImageFolder", "root": str(images()), "test_envs": ["sketch"], "image_size": 224 if ON_GPU else 32}
    settings = {"max_steps": 2 * ROUND + 1, "eval_every": ROUND, "batch_size": BATCH, "compile": True}
    settings |= {"model": {"use": "resnet50", "pretrained": False, "freeze_bn": True}, "keep_state": False}
    settings |= {"keep_weights": "none", "resources": {"gpu": int(ON_GPU)}}
    sweep = {"protocol": "domainbed", "seeds": [0], "num_samples": 1, "defaults": settings}
    sweep |= {"datasets": {"Noise": data}, "algorithms": ALGORITHMS}
    found = to_the_table(folder := SCRATCH / "protocol", sweep, at_once=1)
    results, rounds = Results(folder / "results"), {}
    for run in results.launches()[-1].runs:
        times = {point.step: point.time for point in results.history(run.key)}
        rounds[run.algorithm] = times[2 * ROUND] - times[ROUND]
    return found | {"rounds": rounds}


def theirs() -> Result:
    (folder := SCRATCH / "their_protocol").mkdir()
    case = Case("PACS", runs=1, steps=ROUND + 1, check_every=ROUND, options={"resnet18": False, "batch_size": BATCH})
    _, step, check = domainbed(case, DOMAINBED, folder, {"PACS": images()})
    return {"round": ROUND * step + check, "step_ms": 1e3 * step, "check_seconds": check}


if __name__ == "__main__":
    [part] = sys.argv[1:]
    LOG.run(part, {"a round": ours if part == "protocol" else theirs})
