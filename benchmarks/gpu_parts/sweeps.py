"""Six runs of RotatedMNIST's size on one card, from the command to the table, and the same with DomainBed."""

import json
import subprocess
import sys
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from against_domainbed import CASES, Case, domainbed, sweep_for
from harness import run_sweep

from shiftsweep.trainables.store.records import Record
from shiftsweep.trainables.store.results import Results

from . import noise_digits
from .context import DOMAINBED, LOG, ON_GPU, SCRATCH
from .log import Result

CASE = CASES["gpu"] if ON_GPU else Case("RotatedMNIST", runs=2, steps=2, check_every=1)
THEIR_STEPS = 301
"""The rest would take minutes, so they are counted at the same rate."""
DIGITS = 70_000 if ON_GPU else 540
"""DomainBed never starts if an environment trains on fewer digits than a batch has."""


def ours() -> Result:
    sweep = sweep_for(CASE)
    dataset = sweep["datasets"][CASE.dataset]
    dataset |= {"use": f"{noise_digits.__file__}:RotatedNoise", "count": DIGITS}
    if not ON_GPU:
        dataset["resources"]["gpu"] = 0
    found = to_the_table(SCRATCH / "ours", sweep, at_once=CASE.runs)
    return found | {"runs": f"{CASE.runs} runs of {CASE.steps} steps"}


def to_the_table(folder: Path, sweep: dict[str, Any], at_once: int) -> Result:
    has_both = find_spec("ray") and find_spec("mlflow")
    seconds, records = run_sweep(folder, sweep, cold=True) if has_both else without_ray(folder, sweep, at_once)
    ends = {record.outcome for record in records}
    assert ends == {"step_limit"}, f"the runs ended as {ends}, so the sides differ"
    devices = {record.provenance.device or "" for record in records}
    assert all(device.startswith("CPU") != ON_GPU for device in devices), f"the runs trained on {devices}"
    return {
        "seconds": seconds,
        "longest_run_seconds": max(record.seconds for record in records),
        "warnings": sorted({warning for record in records for warning in record.warnings}),
        "through": "Ray and MLflow" if has_both else "--debug, without Ray and MLflow",
    }


def without_ray(folder: Path, sweep: dict[str, Any], at_once: int) -> tuple[float, list[Record]]:
    """Launches of one sweep divide its runs among themselves."""
    folder.mkdir()
    (folder / "sweep.yaml").write_text(json.dumps(sweep))
    command = [sys.executable, "-P", "-m", "shiftsweep.sweeps", "run", "sweep.yaml", "--debug", "--no-mlflow"]
    started = time.perf_counter()
    with (folder / "output.txt").open("w") as output:
        launches = [subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) for _ in range(at_once)]
        statuses = [launch.wait() for launch in launches]
    seconds, results = time.perf_counter() - started, Results(folder / "results")
    if any(statuses):
        raise RuntimeError((folder / "output.txt").read_text())
    return seconds, [record for key in results.started_keys() if (record := results.record(key))]


def theirs() -> Result:
    (folder := SCRATCH / "theirs").mkdir()
    # Each of its runs starts over a hundred processes to load data, so a rehearsal has one.
    case = replace(CASE, steps=THEIR_STEPS) if ON_GPU else replace(CASE, runs=1)
    seconds, step, check = domainbed(case, DOMAINBED, folder, noise_digits.write_like_mnist(DIGITS, SCRATCH))
    seconds += (CASE.steps - case.steps) * (step + check / CASE.check_every)
    return {"seconds": seconds, "step_ms": 1e3 * step, "check_seconds": check}


if __name__ == "__main__":
    [part] = sys.argv[1:]
    LOG.run(part, {"to the end": ours if part == "sweep" else theirs})
