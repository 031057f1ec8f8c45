"""Whether `precision: auto` moves accuracy or ECE, on the pairs of runs in precision.yaml.

    python benchmarks/precision.py RESULTS [SETTING=VALUE ...]

It trains whatever RESULTS lacks. Differences are `auto` minus `float32`, in points, with 95% t intervals.
"""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import torch
from harness import show
from scipy import stats
from table1_jobs import table1_jobs

from shiftsweep.trainables.backend.devices import take_device
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.metrics import Scores, find
from shiftsweep.trainables.store.layout import RunFile
from shiftsweep.trainables.store.results import Results
from shiftsweep.trainables.training.evaluation import Evaluator
from shiftsweep.trainables.trial.job import Job

SWEEP = str(Path(__file__).with_suffix(".yaml"))
TESTED = ["ood_test/acc", "ood_test/ece"]
METRICS = [*TESTED, "id_valid/acc", "id_valid/ece"]


def scored_in_float32(job: Job, plain: Job, results: Results) -> Scores:
    """The test environment, with the weights of `job` and the arithmetic of `plain`."""
    setup = plain.set_up()
    setup.network.load_state_dict(torch.load(results.run_file(job.spec.key, RunFile.WEIGHTS), weights_only=True))
    with running(setup.network, take_device(job.gpu), setup.precision, setup.chunk, 1) as engine:
        return Evaluator(engine).evaluate({"ood_test": setup.splits["ood_test"]})[0]


def differences(results: Results, overrides: list[str]) -> pd.DataFrame:
    pairs: dict[tuple[str, str, int], dict[str, Job]] = {}
    for run, job in table1_jobs(results, *overrides, preset=SWEEP):
        pairs.setdefault((run.dataset, run.algorithm, job.spec.seed), {})[job.spec.settings.precision] = job
    rows = []
    for (dataset, algorithm, _), jobs in pairs.items():
        mixed, plain = (results.record(jobs[name].spec.key).scores for name in ("auto", "float32"))
        rescored = scored_in_float32(jobs["auto"], jobs["float32"], results)
        for compared, other, metrics in [("runs", plain, METRICS), ("scoring", rescored, TESTED)]:
            for metric in metrics:
                ours, theirs = 100 * find(mixed, metric), 100 * find(other, metric)
                rows.append((dataset, compared, metric, algorithm, theirs, ours - theirs))
    return pd.DataFrame(rows, columns=["dataset", "compared", "metric", "algorithm", "float32", "difference"])


if __name__ == "__main__":
    folder, *overrides = sys.argv[1:]
    command = [sys.executable, "-P", "-m", "shiftsweep.sweeps", "run", SWEEP, f"--results={folder}", "--no-mlflow"]
    subprocess.run([*command, *(f"--set={each}" for each in overrides)], check=True, stdout=sys.stderr)
    for name, rows in differences(Results(Path(folder)), overrides).groupby(["dataset", "compared", "metric"]):
        show(
            " ".join(name),
            pairs=len(rows),
            float32=rows.float32.mean(),
            difference=rows.difference.mean(),
            margin=rows.difference.sem() * stats.t.ppf(0.975, len(rows) - 1),
            largest=rows.difference.abs().max(),
            between_seeds=rows.groupby("algorithm").float32.var().mean() ** 0.5,
        )
