"""The estimate of disk space, against what a launch then writes."""

import shutil

import numpy as np
import pytest
from support import TINY, arrays_sweep, blobs, plan, sweep_file, sweep_plan_of, train

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.sweeps.config.launch_options import LaunchOptions
from shiftsweep.sweeps.launch import launch
from shiftsweep.sweeps.planning.disk_estimate import estimate_disk

WIDE = ("model.width=200", "max_steps=2", "seeds=[0, 1]")


@pytest.fixture(autouse=True)
def empty_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("SHIFTSWEEP_DATA", str(tmp_path / "data"))


def needs_of(folder, text, *overrides):
    estimate = estimate_disk(sweep_plan_of(folder, text, *overrides))
    return {need.purpose: need.size for each in estimate.file_systems for need in each.needs}


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def leave_free(monkeypatch, size):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: shutil._ntuple_diskusage(10**12, 10**12 - size, size))


def options(folder, **more):
    return LaunchOptions(sweep=str(sweep_file(folder)), results=folder / "results", debug=True, mlflow=False, **more)


@pytest.mark.parametrize("rule", ["best=null", "best=id_valid/acc"])
def test_the_estimate_is_a_little_under_what_is_written_and_then_zero(tmp_path, rule):
    needs = needs_of(tmp_path, TINY, *WIDE, rule)
    assert not (tmp_path / "cache").exists()
    train(tmp_path, TINY, *WIDE, rule)
    for purpose in ("cache", "results"):
        assert 0.9 * bytes_in(tmp_path / purpose) < needs[purpose] <= bytes_in(tmp_path / purpose)
    assert needs_of(tmp_path, TINY, *WIDE, rule) == {"downloads": 0, "cache": 0, "results": 0}
    assert needs_of(tmp_path, TINY, *WIDE, rule, "seeds=[0, 1, 2]") == needs | {
        "cache": 0,
        "results": needs["results"] / 2,
    }


def test_own_data_counts_only_the_environments_that_a_run_scores(tmp_path):
    text = arrays_sweep(tmp_path, *blobs(30_000))
    needs = needs_of(tmp_path, text, "train_envs=[a]", "max_steps=1")
    train(tmp_path, text, "train_envs=[a]", "max_steps=1")
    assert 0.9 * bytes_in(tmp_path / "results") < needs["results"] <= bytes_in(tmp_path / "results")


def test_pacs_is_estimated_before_its_download_and_streamed_if_it_would_not_fit(tmp_path, monkeypatch):
    text = TINY.replace("RotatedDigits", "PACS")
    leave_free(monkeypatch, 10**10)
    needs = needs_of(tmp_path, text)
    assert needs["downloads"] == pytest.approx(191e6, rel=0.02)
    assert needs["cache"] == pytest.approx(9991 * 224 * 224 * 3 + 191e6, rel=0.02)
    leave_free(monkeypatch, 10**9)
    assert needs_of(tmp_path, text)["cache"] == pytest.approx(191e6, rel=0.03)


def test_a_launch_is_refused_before_it_writes_only_if_it_cannot_fit(tmp_path, monkeypatch, caplog):
    needed = sum(needs_of(tmp_path, TINY).values())
    leave_free(monkeypatch, needed - 1)
    assert launch(options(tmp_path, dry_run=True)) == 0
    assert "A launch would be refused" in caplog.text
    with pytest.raises(InputError, match=r"(?s)does not fit.*cache +2.76 MB.*SHIFTSWEEP_CACHE or --results"):
        launch(options(tmp_path))
    # The cache has only its empty lock.
    assert [path.name for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size] == ["sweep.yaml"]
    assert not (tmp_path / "results").exists()
    leave_free(monkeypatch, needed)
    assert launch(options(tmp_path)) == 0
    leave_free(monkeypatch, 0)
    assert launch(options(tmp_path)) == 0


def test_own_data_that_cannot_fit_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    text = arrays_sweep(tmp_path, np.zeros((300, 1000)), *blobs()[1:])
    leave_free(monkeypatch, 10**6)
    with pytest.raises(InputError, match=r"would take 1\.2 MB in .*, where 1 MB is free"):
        plan(tmp_path, text)
    assert bytes_in(tmp_path / "cache") == 0
