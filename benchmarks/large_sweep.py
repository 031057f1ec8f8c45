"""The processor time of each command on a finished sweep: 29 algorithms, 8 test environments, 10 draws, 5 seeds.

python benchmarks/large_sweep.py [FOLDER [COMMAND...]]

Only a few of ERM's runs are trained, and the others are copies under their own keys. A FOLDER is kept for next time.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from harness import show

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from support import COMMAND, sweep_plan_of, train

from shiftsweep.sweeps.planning.launch_file import write_launch
from shiftsweep.trainables.algorithms import ALGORITHMS
from shiftsweep.trainables.store.layout import RunFile

METHODS = [name for name in ALGORITHMS if name not in ("ARM", "MIRO")][:29]
SWEEP = {
    "name": "large",
    "protocol": "domainbed",
    "num_samples": 10,
    "seeds": list(range(5)),
    "defaults": {"model": {"use": "mlp", "width": 16}, "max_steps": 100, "eval_every": 10},
    "datasets": {name: {"use": "Arrays", "path": f"{name}.npz"} for name in ("First", "Second")},
    "algorithms": {name: {} for name in METHODS},
}
MIRROR = [sys.executable, "-P", "-m", "shiftsweep.sweeps.tracking.follow", "results", "large"]
COMMANDS = {
    "run": [*COMMAND, "run", "sweep.yaml", "--no-mlflow"],
    "run-again": [*COMMAND, "run", "sweep.yaml", "--no-mlflow"],
    "status": [*COMMAND, "status"],
    "table": [*COMMAND, "table"],
    "report": [*COMMAND, "report"],
    "mirror": MIRROR,
    "mirror-again": MIRROR,
}


def write_data(path: Path, seed: int) -> None:
    """As many examples, classes and environments as PACS has."""
    generator = np.random.default_rng(seed)
    labels, environments = generator.integers(7, size=10_000), np.repeat(list("abcd"), 2500)
    inputs = generator.normal(size=(10_000, 7)) + 2 * np.eye(7)[labels]
    np.savez(path, inputs=inputs, labels=labels, environments=environments)


def fill(folder: Path) -> None:
    for seed, name in enumerate(SWEEP["datasets"]):
        write_data(folder / f"{name}.npz", seed)
    results, _ = train(folder, json.dumps(SWEEP | {"algorithms": {"ERM": {}}, "num_samples": 1}))
    trained = defaultdict(list)
    for run in results.launches()[-1].runs:
        trained[run.dataset, run.held_out].append(run.key)
    plan, choose = sweep_plan_of(folder, json.dumps(SWEEP)), random.Random(0).choice
    for run in plan.unfinished():
        source = choose(trained[run.dataset, run.held_out])
        results.run_folder(run.key).mkdir()
        for name in (RunFile.HISTORY, RunFile.PREDICTIONS, RunFile.MILESTONES, RunFile.WEIGHTS):
            results.run_file(run.key, name).hardlink_to(results.run_file(source, name))
        record = json.loads(results.run_file(source, RunFile.RECORD).read_bytes())
        record |= {"key": run.key, "spec": run.spec.described}
        record["provenance"]["code"] = run.code
        results.run_file(run.key, RunFile.RECORD).write_text(json.dumps(record))
    write_launch(results, plan.file, plan.runs())


def measure(folder: Path, names: list[str]) -> None:
    if not (folder / "results").exists():
        folder.mkdir(parents=True, exist_ok=True)
        fill(folder)
    for name in names or COMMANDS:
        started = sum(os.times()[2:4])
        with (folder / f"{name}.txt").open("w") as output:
            # The mirror makes a short pass or two if it is told at once that its launch has ended.
            subprocess.run(COMMANDS[name], cwd=folder, input=b"\n", stdout=output, stderr=output, check=True)
        show(name, cpu_seconds=sum(os.times()[2:4]) - started)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(sys.argv[1] if sys.argv[1:] else scratch).resolve(), sys.argv[2:])
