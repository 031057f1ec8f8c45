"""Which modules count as a run's code, and what counts as a change to one."""

import ast
import sys

import pytest
from repositories import AUTHORS, USER, clone_of, commit, git
from support import TINY, own_algorithm, plan

from shiftsweep.trainables.code_tracking.checkout import checkout, read_checkout
from shiftsweep.trainables.code_tracking.edited_code import syntax_digest


def test_comments_docstrings_and_layout_are_no_change():
    def digest(text):
        return syntax_digest(ast.parse(text))

    assert digest("def f(x):\n  return x+1") == digest('def f(x):\n    """Why."""\n    return (x + 1)  # so\n')
    assert len({digest(f"y = x {rest}") for rest in ("+ 1", "- 1", "+ 1.0", "+ '1'", "+ True")}) == 5


@pytest.mark.parametrize(
    "statement",
    [
        "import lab.losses",
        "from lab import losses",
        "from lab.losses import x",
        "import importlib\nimportlib.import_module('lab.losses')",
        "def f():\n  import lab.losses",
    ],
)
def test_helpers_are_found_however_they_are_imported_and_libraries_are_not(tmp_path, monkeypatch, statement):
    (site := tmp_path / "site").joinpath("lab").mkdir(parents=True)
    (site / "lab" / "losses.py").write_text("import json, pandas\nx = 1")
    (site / "lab" / "plots.py").write_text("")
    monkeypatch.syspath_prepend(site)
    try:
        erm, own = plan(tmp_path, own_algorithm(tmp_path, "pass", before=statement))
    finally:
        for name in ("lab", "lab.losses"):
            sys.modules.pop(name, None)
    assert own.code.keys() - erm.code.keys() == {"lab.losses"}


@pytest.mark.parametrize("kept", ["helper", "helper.f"])
def test_a_helper_that_is_loaded_by_its_path_is_found(tmp_path, kept):
    (helper := tmp_path / "beside.py").write_text("def f(): return 1")
    before = f"import importlib.util as u\ndef load():\n  s = u.spec_from_file_location('h', {str(helper)!r})\n"
    before += f"  helper = u.module_from_spec(s); s.loader.exec_module(helper); return {kept}\nloaded = load()"
    erm, own = plan(tmp_path, own_algorithm(tmp_path, "pass", before=before))
    assert own.code.keys() - erm.code.keys() == {"beside.py"}


def test_a_built_in_run_has_no_code_of_its_own_wherever_the_libraries_are_installed(tmp_path, monkeypatch):
    monkeypatch.setattr("shiftsweep.trainables.code_tracking.own_imports._installed_from_source", lambda: {"pydantic"})
    assert plan(tmp_path)[0].code == {}


def test_an_edited_transform_counts_for_derived_runs_alone(tmp_path, monkeypatch):
    edited = checkout()._replace(edited=["trainables/trial/transforms.py"])
    monkeypatch.setattr("shiftsweep.trainables.code_tracking.edited_code.checkout", lambda: edited)
    parent, derived = plan(tmp_path, TINY, "interpolate=0.5")
    assert (parent.code, list(derived.code)) == ({}, ["shiftsweep.trainables.trial.transforms"])


@pytest.fixture
def clone(tmp_path):
    (folder := tmp_path / "project" / "trainables").mkdir(parents=True)
    for name in ("loss.py", "loop.py"):
        (folder / name).write_text("x = 1\n")
    return clone_of(folder.parent, tmp_path / "clone")


def test_a_new_file_is_an_edit_and_a_comment_is_none(clone):
    (clone / "trainables" / "loop.py").write_text("x = 1  # Why.\n")
    (clone / "trainables" / "mine é.py").write_text("y = 1\n")
    (clone / "trainables" / "loss.py").unlink()
    assert read_checkout(clone).edited == ["trainables/mine é.py"]


@pytest.mark.parametrize("author", [USER, AUTHORS])
def test_an_edit_stays_one_when_it_is_committed_and_an_upgrade_is_merged(tmp_path, clone, author):
    (clone / "trainables" / "loss.py").write_text("x = 2\n")
    assert read_checkout(clone).edited == ["trainables/loss.py"]
    commit(clone, author)
    (tmp_path / "project" / "trainables" / "loop.py").write_text("x = 3\n")
    commit(tmp_path / "project")
    for step in ("fetch", "pull"):
        git(clone, step, email=author)
        assert read_checkout(clone).edited == ["trainables/loss.py"]


def test_an_edit_stays_one_in_a_clone_of_the_user_s_fork(tmp_path, clone):
    (clone / "trainables" / "loss.py").write_text("x = 2\n")
    commit(clone, USER)
    git(tmp_path, "clone", clone, "on-the-cluster")
    assert read_checkout(tmp_path / "on-the-cluster").edited == ["trainables/loss.py"]
