"""Derived runs on a Ray worker that sees neither the driver's results nor its cache."""

import shutil
import subprocess

import numpy as np
import pytest
from ray_nodes import ray_head, ray_worker
from support import shiftsweep, sweep_file

from shiftsweep.sweeps.config.launch_options import LaunchOptions
from shiftsweep.sweeps.launch import launch
from shiftsweep.trainables.store.results import Results

SWEEP = """
name: apart
seeds: [0]
soups: [uniform, greedy]
defaults: {model: {use: mlp, width: 16}, max_steps: 20, eval_every: 10, batch_size: 8, lr: 1e-2}
datasets:
  RotatedDigits: {train_envs: [0, 30], test_envs: [45]}
algorithms:
  Half: {use: ERM, interpolate: 0.5, lr: {grid_search: [1e-2, 2e-2]}}
  Half adapted: {use: ERM, interpolate: 0.5, adapt: t3a}
"""
IN_PLACE_OF = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"']
"""Takes a folder, the folder that it hides, and a command."""


def launched_here(folder, *overrides):
    path, results = str(sweep_file(folder, SWEEP)), folder / "results"
    assert launch(LaunchOptions(path, results=results, overrides=list(overrides), mlflow=False, debug=True)) == 0
    return Results(results)


def test_a_worker_rescores_interpolates_adapts_and_makes_soups_through_the_driver(tmp_path, monkeypatch):
    driver, worker, fresh = folders = [tmp_path / name for name in ("driver", "worker", "fresh")]
    for folder in folders:
        folder.mkdir()
    apart = [*IN_PLACE_OF, worker, driver]
    if not shutil.which("unshare") or subprocess.run([*apart, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(driver / "cache"))
    results = launched_here(driver, "test_envs=[15]")
    # The head has no core for a trial.
    with ray_head(tmp_path, "--num-cpus=0") as (address, environment), ray_worker(address, environment, apart):
        done = shiftsweep("run", "sweep.yaml", "--no-mlflow", "--address", address, cwd=driver, **environment)
    assert done.returncode == 0, done.stderr

    expected, last = launched_here(fresh), results.launches()[-1]
    assert [path.name for path in worker.iterdir()] == ["cache"]
    assert [bool(results.record(parent.key).trained_as) for parent in last.parents] == [True, True]
    assert last.keys == expected.launches()[-1].keys and len(last.runs) == 5
    assert results.record(last.runs[2].key).spec.parents == [last.runs[0].key]
    for run in last.runs:
        assert results.record(run.key).scores == expected.record(run.key).scores
        np.testing.assert_equal(results.predictions(run.key), expected.predictions(run.key))
