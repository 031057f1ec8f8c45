"""Results that an earlier version stored. Never regenerate these folders: every later version must open them."""

import json
import shutil

import pytest
from researcher import command
from support import REPOSITORY, TINY, assert_mirrored, jobs_of, plan, train, weights
from table_support import cell, table

from shiftsweep.analysis import load
from shiftsweep.sweeps.tracking.addresses import tracking_uri
from shiftsweep.sweeps.tracking.mirror import Mirror
from shiftsweep.trainables.store.results import Results

# The upgrade step for a stop rule that names no metric.
ORACLE_STOP = "algorithms.ERM.stop.metric=ood_test/acc"


@pytest.fixture(params=sorted((REPOSITORY / "tests" / "fixtures").glob("format-*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "moved")


def test_the_table_logits_curves_and_weights_open(stored):
    results = Results(stored / "results")
    for arguments in ([], ["--ece-batch", "99999"]):
        cells = json.loads(table(results, "--format", "json", *arguments))["cells"]
        for found, expected in zip(cells, json.loads((stored / "cells.json").read_bytes()), strict=True):
            assert [found[name] for name in ("algorithm", "split", "metric", "n", "mean", "std")] == pytest.approx(
                expected
            )
    assert set(load(results=results.root, curves=True).state) > {"ok", "diverged", "interrupted"}
    assert weights(results, cell(results, "ERM", "ood_test/acc")["runs"][0]["key"])["head.weight"].shape == (10, 4)


def test_finished_runs_are_found_and_the_checkpoint_continues(stored):
    [job] = jobs_of(stored, stored / "sweep.yaml", ORACLE_STOP)[1]
    results, _ = train(stored, stored / "sweep.yaml", ORACLE_STOP)
    assert results.record(job.spec.key).resumed_from > 0
    Mirror(results, tracking_uri(results), stored.name, lambda: None).sync()
    assert len(assert_mirrored(results)[1]) == 8


@pytest.fixture
def released(tmp_path):
    """Soups, a search, a protocol, a user's code, an import and a checkpoint, as version 0.1.0 stored them."""
    return shutil.copytree(REPOSITORY / "tests" / "fixtures" / "0.1.0", tmp_path / "moved")


def test_every_kind_of_stored_sweep_gives_the_cells_that_it_gave(released):
    for view, expected in json.loads((released / "cells.json").read_bytes()).items():
        cells = json.loads(command(released, "table", *view.split(), "--format", "json")[0])["cells"]
        for found, values in zip(cells, expected, strict=True):
            names = ("algorithm", "split", "scope", "metric", "n", "mean", "std")
            assert [found[name] for name in names] == pytest.approx(values), view


def test_every_kind_of_stored_run_stays_finished_or_continues(released):
    def records():
        return {path.parent.name: path.read_bytes() for path in released.glob("results/runs/*/record.json")}

    before = records()
    for sweep in ("methods", "search", "protocol", "unfinished"):
        command(released, "run", f"{sweep}.yaml", "--debug", "--no-mlflow")
    [(_, continued)] = records().items() - before.items()
    assert json.loads(continued)["resumed_from"] > 0


def test_bfloat16_and_coral_on_many_environments_have_the_keys_of_the_release(tmp_path):
    data = "RotatedDigits: {angles: [0, 5, 10, 15, 20, 25, 30, 35, 40, 45], test_envs: [45]}"
    methods = "ERM: {precision: bfloat16}\n  CORAL: {}\n  Eight: {use: CORAL, envs_per_step: 8}"
    runs = plan(tmp_path, TINY.replace("RotatedDigits: {}", data).replace("ERM: {}", methods))
    assert [run.key for run in runs] == ["00e24dcabd24399f", "23777aa4c3a84889", "56d1fed30a62f126"]
