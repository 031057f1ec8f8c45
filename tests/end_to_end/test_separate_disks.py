"""Derived runs on a Ray worker that sees neither the driver's results nor its cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ray_nodes import OWN_NETWORK, ray_head, ray_node
from support import COMMAND, REPOSITORY, TINY, bits, sweep_file

from shiftsweep.sweeps.config.launch_options import LaunchOptions
from shiftsweep.sweeps.launch import launch
from shiftsweep.trainables.store.results import Results

SWEEP = TINY.replace("RotatedDigits: {}", "RotatedDigits: {train_envs: [0, 30], test_envs: [45]}").replace(
    "ERM: {}", "Half: {use: ERM, interpolate: 0.5, lr: {grid_search: [1e-2, 2e-2]}}\nsoups: [uniform, greedy]"
)
IN_PLACE_OF = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" "$1" && shift && exec "$@"']
"""Takes a folder, the folder that it hides, and a command."""


def launched_here(folder, *overrides):
    path, results = str(sweep_file(folder, SWEEP)), folder / "results"
    assert launch(LaunchOptions(path, results=results, overrides=list(overrides), mlflow=False, debug=True)) == 0
    return Results(results)


def test_a_worker_rescores_interpolates_and_makes_soups_through_the_driver(tmp_path, monkeypatch):
    driver, worker, fresh = folders = [tmp_path / name for name in ("driver", "worker", "fresh")]
    for folder in folders:
        folder.mkdir()
    probe = [*OWN_NETWORK, *IN_PLACE_OF, worker, driver, "true"]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("needs network and mount namespaces")
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(driver / "cache"))
    results = launched_here(driver, "test_envs=[15]")
    environment = os.environ | {"PYTHONPATH": str(REPOSITORY / "tests")}
    subprocess.run([*OWN_NETWORK, sys.executable, "-P", __file__, tmp_path], env=environment, check=True)

    expected, last = launched_here(fresh), results.launches()[-1]
    assert [path.name for path in worker.iterdir()] == ["cache"]
    assert [bool(results.record(parent.key).trained_as) for parent in last.parents] == [True, True]
    assert last.keys == expected.launches()[-1].keys and len(last.runs) == 4
    assert all(bits(results, run.key) == bits(expected, run.key) for run in last.runs)


def launch_on_two_nodes(folder):
    """The head has no core for a trial. Ray may use any address, since this network has only loopback."""
    with ray_head(folder, "--num-cpus=0") as (address, environment):
        several = environment | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
        apart = [*IN_PLACE_OF, folder / "worker", folder / "driver"]
        with ray_node(several, f"--address={address}", "--num-cpus=1", "--num-gpus=0", within=apart):
            command = [*COMMAND, "run", "sweep.yaml", "--no-mlflow", "--address", address, "--wait=60"]
            subprocess.run(command, cwd=folder / "driver", env=os.environ | environment, check=True, timeout=300)


if __name__ == "__main__":
    launch_on_two_nodes(Path(sys.argv[1]))
