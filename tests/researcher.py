"""What a user can do and see: the command, run in this process, and the documented files of a results folder."""

import json
from pathlib import Path

import numpy as np
import torch
import yaml
from command_line import CommandLine

SMALL = {"model": {"use": "mlp", "width": 8}, "max_steps": 12, "eval_every": 4, "batch_size": 8, "lr": 0.02}
IMPORTS = """
from typing import ClassVar
import torch
from torch import nn
from shiftsweep.trainables.algorithms import *
from shiftsweep.trainables.models import Model, Network
"""


def command(folder, *arguments, status=0):
    """What it prints, and what it says besides."""
    done = CommandLine(folder)(*arguments)
    assert done.status == status, done.messages
    return done.out, " ".join(done.messages.split())


def run(folder, datasets, algorithms, defaults=(), status=0, **header):
    """Launch a sweep, by default of one seed and a few steps of a small network. Returns what the launch said."""
    Path(folder).mkdir(exist_ok=True)
    sweep = {"seeds": [0], **header, "defaults": SMALL | dict(defaults), "datasets": datasets, "algorithms": algorithms}
    (Path(folder) / "sweep.yaml").write_text(yaml.safe_dump(sweep, sort_keys=False))
    return command(folder, "run", "sweep.yaml", "--debug", "--no-mlflow", status=status)[1]


def own_code(folder, text, name="own.py"):
    Path(folder).mkdir(exist_ok=True)
    (Path(folder) / name).write_text(IMPORTS + text)


def table(folder, *arguments):
    return json.loads(command(folder, "table", "--format", "json", *arguments)[0])


def cells(folder, row, *arguments):
    """The cells of a row such as `ood_test/acc`, by their algorithm."""
    return {cell["algorithm"]: cell for cell in table(folder, "--row", row, *arguments)["cells"]}


def planned(folder):
    """The runs of the latest launch."""
    launches = [json.loads(path.read_bytes()) for path in (Path(folder) / "results" / "launches").glob("*.json")]
    return max(launches, key=lambda launch: launch["launched"])["runs"]


def run_folder(folder, algorithm="ERM", seed=0, **setting):
    [key] = {
        run["key"]
        for run in planned(folder)
        if (run["algorithm"], run["seed"]) == (algorithm, seed) and not run["searching"]
        if all(run["setting"][name] == str(value) for name, value in setting.items())
    }
    return Path(folder) / "results" / "runs" / key


def record(stored):
    return json.loads((stored / "record.json").read_bytes())


def arrays(stored):
    with np.load(stored / "predictions.npz") as found:
        return dict(found)


def weights(stored):
    return {name: value.tolist() for name, value in torch.load(stored / "weights.pt", weights_only=True).items()}


def numbers(stored):
    """All that a run computed."""
    curves = [each | {"time": 0} for each in json.loads((stored / "history.json").read_bytes())["points"]]
    logits = {name: array.tolist() for name, array in arrays(stored).items() if name.endswith("/logits")}
    return weights(stored), logits, curves, record(stored)["step"], record(stored)["scores"]
