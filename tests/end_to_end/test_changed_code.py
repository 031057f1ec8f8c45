"""Code that the key leaves out: no table passes off its old numbers as new, and nothing retrains unasked."""

import json

import pytest
from repositories import clone_of, commit, git
from support import TINY, flat, launch, own_algorithm, sweep_file
from table_support import cell, table

from shiftsweep.sweeps.process.package_copy import copy_package
from shiftsweep.trainables.code_tracking import checkout
from shiftsweep.trainables.store.results import Results

USES_HELPER = "def loss(self, step): return Loss(helpers.risk(step))"
HELPER = "from .sign import SIGN\ndef risk(step):\n    return SIGN * step.risks.mean()\n"


def finished_at(results):
    return {key: results.record(key).finished for key in results.started_keys()}


def test_an_edited_helper_marks_its_cells_until_they_are_retrained_or_cleared(tmp_path):
    (package := tmp_path / "site" / "helpers").mkdir(parents=True)
    (package / "__init__.py").write_text(HELPER)
    (package / "sign.py").write_text("SIGN = 1")
    sweep_file(tmp_path, own_algorithm(tmp_path, USES_HELPER, before="import helpers"))
    results = Results(tmp_path / "results")
    assert "‡" not in launch(tmp_path, "--debug").stdout
    before, accuracy = finished_at(results), cell(results, "Own", "id_train/acc")["mean"]

    (package / "sign.py").write_text("SIGN = -1")
    done = launch(tmp_path, "--debug")
    assert (done.returncode, finished_at(results)) == (0, before)
    assert "these runs record another version of helpers.sign, or none: RotatedDigits Own" in flat(done.stdout)
    assert [cell(results, name, "ood_test/acc")["changed_code"] for name in ("ERM", "Own")] == [[], ["helpers.sign"]]
    mixed = launch(tmp_path, "--debug", "--set", "seeds=[0, 1]")
    assert (mixed.returncode, "would mix the two" in mixed.stderr, finished_at(results)) == (2, True, before)

    # Through Ray, whose worker reads the helper for itself.
    assert "‡" not in launch(tmp_path, "--changed-code", "retrain").stdout
    assert cell(results, "Own", "id_train/acc")["mean"] < accuracy / 2
    assert sum(before[key] == time for key, time in finished_at(results).items()) == 1
    assert len(list(results.root.glob("set-aside/*/record.json"))) == 1

    before = finished_at(results)
    (package / "sign.py").write_text("SIGN = 0 - 1")
    assert launch(tmp_path, "--debug", "--changed-code", "keep").returncode == 0
    assert (finished_at(results), "‡" in table(results)) == (before, False)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The project's repository. Launches import a clone of it."""
    monkeypatch.delenv(checkout.VARIABLE)
    clone_of(origin := copy_package(tmp_path / "origin"), tmp_path / "site" / "shiftsweep")
    return origin


def test_an_edit_to_a_built_in_algorithm_marks_that_one_alone(tmp_path, project):
    sweep_file(tmp_path, TINY + "  IRMv1: {}\n  IB-IRM: {}\n  CORAL: {}")
    source = tmp_path / "site" / "shiftsweep" / "trainables" / "algorithms" / "irm.py"
    assert "‡" not in launch(tmp_path, "--debug").stdout
    source.write_text(source.read_text() + "\nEDITED = 1\n")
    assert launch(tmp_path, "--debug").returncode == 0
    cells = json.loads(table(Results(tmp_path / "results"), "--format", "json"))["cells"]
    assert {each["algorithm"] for each in cells if each["changed_code"]} == {"IRMv1", "IB-IRM"}


def test_an_upgrade_marks_nothing(tmp_path, project):
    sweep_file(tmp_path)
    launch(tmp_path, "--debug")
    source = project / "trainables" / "algorithms" / "erm.py"
    source.write_text(source.read_text() + "\nUPGRADED = 1\n")
    commit(project)
    git(tmp_path / "site" / "shiftsweep", "pull")
    done = launch(tmp_path, "--debug")
    assert ("1 already finished" in done.stderr, "‡" in done.stdout) == (True, False)
