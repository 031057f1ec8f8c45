"""Derived runs and text models on a Ray worker that sees neither the driver's results nor its cache."""

import shutil
import subprocess

import numpy as np
import pytest
from ray_nodes import ray_head, ray_worker
from support import shiftsweep, sweep_file, train
from tiny_models import TEXT_SWEEP, text_study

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


@pytest.fixture
def folders(tmp_path, monkeypatch):
    driver, worker, _ = folders = [tmp_path / name for name in ("driver", "worker", "fresh")]
    for folder in folders:
        folder.mkdir()
    probe = [*IN_PLACE_OF, worker, driver, "true"]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(driver / "cache"))
    return folders


def launch_apart(driver, worker):
    """The head has no core for a trial."""
    apart = [*IN_PLACE_OF, worker, driver]
    with ray_head(driver.parent, "--num-cpus=0") as (address, environment), ray_worker(address, environment, apart):
        done = shiftsweep("run", "sweep.yaml", "--no-mlflow", "--address", address, cwd=driver, **environment)
    assert done.returncode == 0, done.stderr


def test_a_worker_gets_a_text_encoder_and_its_tokenizer_from_the_driver(folders):
    driver, worker, fresh = folders
    sweep = TEXT_SWEEP + "  LoRA: {use: ERM, model: {lora: 2}}\n  Probe: {use: ERM, model: {frozen: true}}\n"
    # Only the test's own process is made to lack bfloat16, so `auto` would differ on the worker.
    sweep = sweep.replace("defaults: {", "defaults: {precision: float32, ")
    for folder in (driver, fresh):
        text_study(folder)
        sweep_file(folder, sweep)
    launch_apart(driver, worker)
    expected, records = train(fresh, sweep)
    for key in (record["key"] for record in records):
        found = Results(driver / "results").predictions(key)["ood_test/c/logits"]
        np.testing.assert_allclose(found, expected.predictions(key)["ood_test/c/logits"], atol=1e-4)


def test_a_worker_rescores_interpolates_adapts_and_makes_soups_through_the_driver(folders):
    driver, worker, fresh = folders
    results = launched_here(driver, "test_envs=[15]")
    launch_apart(driver, worker)

    expected, last = launched_here(fresh), results.launches()[-1]
    assert [path.name for path in worker.iterdir()] == ["cache"]
    assert [bool(results.record(parent.key).trained_as) for parent in last.parents] == [True, True]
    assert last.keys == expected.launches()[-1].keys and len(last.runs) == 5
    assert results.record(last.runs[2].key).spec.parents == [last.runs[0].key]
    for run in last.runs:
        assert results.record(run.key).scores == expected.record(run.key).scores
        np.testing.assert_equal(results.predictions(run.key), expected.predictions(run.key))
