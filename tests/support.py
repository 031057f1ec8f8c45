"""What many tests share: planning, training without Ray, and running the real command."""

import contextlib
import functools
import http.server
import json
import os
import subprocess
import sys
import textwrap
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from shiftsweep.datasets.storage.folders import Folders
from shiftsweep.sweeps.config.sweep_file import read_sweep
from shiftsweep.sweeps.planning.data_sources import DataSources
from shiftsweep.sweeps.planning.expansion import expand_sweep
from shiftsweep.sweeps.planning.jobs import JobFactory
from shiftsweep.sweeps.planning.launch_file import write_launch
from shiftsweep.sweeps.planning.start_check import check_runs_can_start
from shiftsweep.sweeps.planning.sweep_plan import SweepPlan, prepare_data
from shiftsweep.trainables.backend.devices import NO_GPU_OPTIONS
from shiftsweep.trainables.store.results import Results
from shiftsweep.trainables.store.writer import Writer
from shiftsweep.trainables.training import loop
from shiftsweep.trainables.training.readout import Hooks
from shiftsweep.trainables.trial.attempt import attempt

REPOSITORY = Path(__file__).resolve().parent.parent
COMMAND = [sys.executable, "-P", "-m", "shiftsweep.sweeps"]
RUN_PY = [sys.executable, REPOSITORY / "sweeps" / "run.py"]
TINY = """
name: tiny
seeds: [0]
defaults: {model: {use: mlp, width: 16}, max_steps: 20, eval_every: 10, batch_size: 8, lr: 1e-2}
datasets:
  RotatedDigits: {}
algorithms:
  ERM: {}
"""


def sweep_file(folder, text=TINY):
    path = Path(folder) / "sweep.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def sweep_plan_of(folder, text=TINY, *overrides, prepare=False):
    path, results = text if isinstance(text, Path) else sweep_file(folder, text), Results(Path(folder) / "results")
    sweep = expand_sweep(read_sweep(path, list(overrides), results=results))
    data = DataSources(sweep, Folders.choose(), results)
    if prepare:
        prepare_data(sweep, data, results)
    return SweepPlan(sweep, data, results)


def plan(folder, text=TINY, *overrides):
    return sweep_plan_of(folder, text, *overrides).runs()


def jobs_of(folder, text=TINY, *overrides):
    sweep_plan = sweep_plan_of(folder, text, *overrides, prepare=True)
    check_runs_can_start(sweep_plan.work(), sweep_plan.data)
    write_launch(sweep_plan.results, sweep_plan.file, sweep_plan.runs())
    jobs = JobFactory(sweep_plan.data, sweep_plan.results)
    return sweep_plan, [replace(jobs.job(run), gpu=0) for run in sweep_plan.unfinished()]


def stored_record(results, key):
    """The record as it is on disk, or None."""
    path = results.run_folder(key) / "record.json"
    return json.loads(path.read_bytes()) if path.exists() else None


def train(folder, text=TINY, *overrides):
    """Train what is unfinished, in this process and without MLflow. Returns the results and each record's JSON."""
    sweep_plan, jobs = jobs_of(folder, text, *overrides)
    writer = Writer(sweep_plan.results.root)
    for job in jobs:
        attempt(job, writer)
    assert not writer.errors(), next(iter(writer.errors().values()))
    return sweep_plan.results, [stored_record(sweep_plan.results, run.key) for run in sweep_plan.runs()]


def train_one(setup, device, gpu_options=NO_GPU_OPTIONS, **hooks):
    """The loop alone, with nothing stored."""
    runs = []
    loop.train([loop.Member(setup, Hooks(**hooks), runs.append)], device, gpu_options=gpu_options)
    return runs[0]


class StopsAfter(Writer):
    def __init__(self, root, reports):
        super().__init__(root)
        self.reports = reports

    def report(self, *arguments):
        self.reports -= 1
        return super().report(*arguments) and self.reports > 0


def flat(text):
    return " ".join(text.split())


def weights(results, key):
    return torch.load(results.run_folder(key) / "weights.pt", weights_only=True)


def bits(results, key):
    """All that a run computed, and nothing about when or where."""
    record = stored_record(results, key)
    return {
        "record": {name: record[name] for name in ("outcome", "step", "scores", "penalty_weight", "milestones")},
        "history": [(point.step, point.training, point.scores) for point in results.history(key)],
        "logits": {name: array.tobytes() for name, array in results.predictions(key).items()},
        "weights": {name: np.ascontiguousarray(each).tobytes() for name, each in weights(results, key).items()},
    }


def shiftsweep(*arguments, cwd, command=COMMAND, timeout=300, **environment):
    return subprocess.run(
        [*command, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def launch(folder, *arguments, command=COMMAND, **environment):
    """`shiftsweep run` on the folder's sweep file, without MLflow. The folder's `site` can be imported from."""
    environment |= {"PYTHONPATH": str(Path(folder) / "site"), "PYTHONDONTWRITEBYTECODE": "1"}
    return shiftsweep("run", "sweep.yaml", "--no-mlflow", *arguments, cwd=folder, command=command, **environment)


def own_algorithm(folder, body, base="ERM", before=""):
    """A sweep of ERM and the class `Own` with this body."""
    imports = "import os, time\nimport numpy as np\nimport torch\nfrom shiftsweep.trainables.algorithms import *"
    members = textwrap.indent(textwrap.dedent(body), "    ")
    (Path(folder) / "own.py").write_text(f"{imports}\n{before}\n\nclass Own({base}):\n{members}")
    return TINY + "  Own: {use: own.py:Own}\n"


def arrays_sweep(folder, inputs, labels, environments, **more):
    """A sweep of ERM on these examples, tested on the environment `c`."""
    np.savez(Path(folder) / "a.npz", inputs=inputs, labels=labels, environments=environments, **more)
    return TINY.replace("RotatedDigits: {}", "Mine: {use: Arrays, path: a.npz, test_envs: [c]}")


def blobs(size=300, seed=0):
    """Inputs, labels and the environments a, b and c."""
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=size)
    return random.normal(size=(size, 4)) + labels[:, None], labels, np.repeat(["a", "b", "c"], size // 3)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


@contextlib.contextmanager
def serving(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def serving_folder(folder):
    return serving(functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder))


def assert_mirrored(results, uri=None):
    """MLflow has one run per started key, with the folder's status and exactly its values."""
    from mlflow import MlflowClient

    from shiftsweep.sweeps.tracking.addresses import tracking_uri

    client, launch = MlflowClient(uri or tracking_uri(results)), results.launches()[-1]
    experiment = client.get_experiment_by_name(launch.name).experiment_id
    runs = client.search_runs([experiment], "tags.`mlflow.source.name` = 'shiftsweep'")
    keys = {entry.key for each in results.launches(launch.name) for entry in each.runs}
    assert sorted(run.data.tags["key"] for run in runs) == sorted(k for k in keys if results.state(k) != "pending")
    statuses = {"threshold": "FINISHED", "step_limit": "FINISHED", "interrupted": "KILLED", "pruned": "KILLED"}
    for run in runs:
        state = results.status(key := run.data.tags["key"])
        assert run.info.status == statuses.get(state.state, "FAILED")
        if state.finished:
            history, scores = results.history(key), state.record.scores
            # The last point of a run that did not diverge scores whole splits, which are larger than the sample.
            sampled = [point for point in history if _sizes(point) == _sizes(history[0])]
            for name, expected in [
                ("loss", {point.step: point.training["loss"] for point in history}),
                ("curve/id_train/ece", {point.step: _mean_ece(point.scores) for point in sampled}),
                ("id_train/ece", {0: _mean_ece(scores)} if scores else {}),
            ]:
                logged = sorted(client.get_metric_history(run.info.run_id, name), key=lambda each: each.step)
                assert [each.step for each in logged] == list(expected)
                np.testing.assert_allclose([each.value for each in logged], list(expected.values()), rtol=1e-12)
    return client, runs


def _sizes(point):
    return [values["n"] for values in point.scores["id_train"].values()]


def _mean_ece(scores):
    return np.mean([values["ece"] for values in scores["id_train"].values()])
