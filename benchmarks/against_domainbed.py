"""Time to the table, against a DomainBed checkout, on all of this machine's cores.

    SHIFTSWEEP_DATA=DIR python benchmarks/against_domainbed.py DOMAINBED [CASE...]

DIR holds MNIST and PACS. Both sides get the same network, batch, steps, batch-norm mode and check
interval, start with nothing decoded, and divide the cores evenly among their runs.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import pairwise
from math import ceil
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import torchvision
from harness import run_sweep, show
from safetensors.torch import load_file

from shiftsweep.datasets.builtin import mnist
from shiftsweep.datasets.builtin.domain_images import PACS
from shiftsweep.datasets.storage.folders import Folders
from shiftsweep.trainables.models.backbones import ResNet18


@dataclass(frozen=True)
class Case:
    dataset: str
    runs: int
    steps: int
    check_every: int
    penalty_weights: tuple[float, ...] = ()
    """If given, the runs are IRMv1 with one seed and these weights, after a warm-up of half the steps."""
    one_round: bool = False
    """DomainBed's runs all do the same work, so time only as many as there are cores, and multiply."""
    options: dict[str, Any] = field(default_factory=dict)
    """Further hyperparameters for DomainBed."""


WEIGHTS = (1, 3, 10, 30, 100, 300)
CASES = {
    "mnist-100": Case("RotatedMNIST", runs=2, steps=100, check_every=100),
    "mnist-10": Case("RotatedMNIST", runs=2, steps=100, check_every=10),
    "mnist-weights": Case("RotatedMNIST", 6, 200, check_every=100, penalty_weights=WEIGHTS, one_round=True),
    "mnist-weights-1000": Case("RotatedMNIST", 6, 1000, check_every=100, penalty_weights=WEIGHTS, one_round=True),
    "pacs-50": Case("PACS", runs=1, steps=50, check_every=50),
    "gpu": Case("RotatedMNIST", runs=6, steps=5001, check_every=100),
}
CORES = len(os.sched_getaffinity(0))
# The last environment is the test environment on both sides.
TEST_INDEX, THRESHOLD = {"RotatedMNIST": 5, "PACS": 3}, {"RotatedMNIST": 0.94, "PACS": 0.7}


def sweep_for(case: Case) -> dict[str, Any]:
    # On a GPU the runs are long enough to pass, and both sides must train every step.
    above = 0.9999 if case.steps >= 1000 else THRESHOLD[case.dataset]
    resources = {"cpu": max(1, CORES // case.runs), "gpu": int(1000 / case.runs) / 1000}
    settings = {"max_steps": case.steps, "stop": {"above": above, "every": case.check_every}, "resources": resources}
    if case.penalty_weights:
        weights = {"grid_search": case.penalty_weights}
        irm = {"penalty_weight": weights, "warmup_steps": case.steps // 2, "reset_optimizer": True}
        return {"seeds": [0], "datasets": {case.dataset: settings}, "algorithms": {"IRMv1": irm}}
    return {"seeds": list(range(case.runs)), "datasets": {case.dataset: settings}, "algorithms": {"ERM": {}}}


def ours(case: Case, folder: Path) -> float:
    seconds, records = run_sweep(folder, sweep_for(case), cold=True)
    assert all(record.step == case.steps for record in records), "a run stopped early, so the sides differ"
    return seconds


def domainbed(case: Case, checkout: Path, folder: Path, copies: dict[str, Path]) -> tuple[float, float, float]:
    """Seconds in all, for one training step, and for one check. `copies` are the dataset's files, by name."""
    environment = _stage(case, folder, copies) | {"OMP_NUM_THREADS": str(max(1, CORES // case.runs))}
    options = {"resnet18": True, "resnet50_augmix": False, "freeze_bn": True} | case.options

    def train(run: int) -> tuple[float, float]:
        arguments = {"data_dir": folder, "dataset": case.dataset, "test_envs": TEST_INDEX[case.dataset], "seed": run}
        arguments |= {"steps": case.steps, "checkpoint_freq": case.check_every, "hparams": json.dumps(options)}
        if case.penalty_weights:
            irm = {"irm_lambda": case.penalty_weights[run], "irm_penalty_anneal_iters": case.steps // 2}
            arguments |= {"algorithm": "IRM", "seed": 0, "hparams": json.dumps(options | irm)}
        command = [sys.executable, "-u", "-m", "domainbed.scripts.train", f"--output_dir={folder / str(run)}"]
        command += [f"--{name}={value}" for name, value in arguments.items()]
        with subprocess.Popen(command, cwd=checkout, env=environment, stdout=subprocess.PIPE, text=True) as process:
            # It prints a row of numbers as each check ends.
            ends = [time.perf_counter() for line in process.stdout if line.startswith(("0.", "1."))]
        if process.returncode:
            raise RuntimeError("DomainBed failed")
        checks = [json.loads(line) for line in (folder / str(run) / "results.jsonl").read_text().splitlines()]
        assert len(ends) == len(checks)
        training = sum(check["step_time"] * (check["step"] - last["step"]) for last, check in pairwise(checks))
        return training / checks[-1]["step"], (ends[-1] - ends[0] - training) / (len(checks) - 1)

    started, at_once = time.perf_counter(), min(case.runs, CORES)
    runs, rounds = (at_once, ceil(case.runs / at_once)) if case.one_round else (case.runs, 1)
    with ThreadPoolExecutor(at_once) as pool:
        steps, checks = zip(*pool.map(train, range(runs)), strict=True)
    return rounds * (time.perf_counter() - started), fmean(steps), fmean(checks)


def _copies(case: Case) -> dict[str, Path]:
    return (PACS().raw_copies if case.dataset == "PACS" else mnist.raw_copies)(Folders.choose())


def _stage(case: Case, folder: Path, copies: dict[str, Path]) -> dict[str, str]:
    """Put the data and the weights where DomainBed looks, so that it downloads nothing."""
    for name, path in copies.items():
        target = folder / name.replace("MNIST/", "MNIST/raw/").removesuffix(".gz")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(gzip.decompress(path.read_bytes())) if path.suffix == ".gz" else target.symlink_to(path)
    (hub := folder / "hub" / "checkpoints").mkdir(parents=True)
    if case.options.get("resnet18") is False:
        # Random weights take as long. With each block's last scale at 0, frozen batch norm keeps them finite.
        weights = torchvision.models.resnet50(zero_init_residual=True).state_dict()
        torch.save(weights, hub / Path(torchvision.models.ResNet50_Weights.IMAGENET1K_V1.url).name)
    elif case.dataset == "PACS":
        weights = torchvision.models.resnet18().state_dict() | load_file(
            ResNet18().prepare(Folders.choose()) / "weights.safetensors"
        )
        torch.save(weights, hub / Path(torchvision.models.ResNet18_Weights.IMAGENET1K_V1.url).name)
    # It imports two WILDS datasets that these cases never use.
    (wilds := folder / "wilds" / "datasets").mkdir(parents=True)
    for module, name in [("camelyon17_dataset", "Camelyon17Dataset"), ("fmow_dataset", "FMoWDataset")]:
        (wilds / f"{module}.py").write_text(f"{name} = None")
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PYTHONPATH": path, "TORCH_HOME": str(folder)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("cases", nargs="*", default=["mnist-100", "mnist-10", "pacs-50"], help=", ".join(CASES))
    options = parser.parse_args()
    for name in options.cases:
        with tempfile.TemporaryDirectory() as scratch:
            our_seconds = ours(CASES[name], Path(scratch, "ours"))
            their_seconds, their_step, their_check = domainbed(
                CASES[name], options.checkout, Path(scratch, "theirs"), _copies(CASES[name])
            )
        show(
            name,
            ours=our_seconds,
            domainbed=their_seconds,
            ratio=their_seconds / our_seconds,
            # DomainBed also checks after its first step, which weighs more in a shortened run than in a real one.
            ratio_without_its_first_check=(their_seconds - their_check * ceil(CASES[name].runs / CORES)) / our_seconds,
            domainbed_step=their_step,
            domainbed_check=their_check,
        )
