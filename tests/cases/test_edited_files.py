"""An edit to a user's code never leaves old numbers unmarked, and only an edit that can change one retrains."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from command_line import CommandLine
from support import REPOSITORY, TINY, flat

from shiftsweep import analysis

IDEA = """from scale import SCALE
from shiftsweep.trainables.algorithms import Algorithm, Loss

class Idea(Algorithm):
    def loss(self, step):
        return Loss(SCALE * step.risks.mean())
"""
REWORDED = '''"""A method."""
from scale import (SCALE,)
from shiftsweep.trainables.algorithms import Algorithm, Loss


class Idea(Algorithm):
  """Its docstring."""
  def loss(self, step):  # A comment.
    return Loss(
      SCALE*step.risks.mean(),
    )
'''


@pytest.fixture
def study(tmp_path):
    (folder := tmp_path / "study").mkdir()
    (folder / "idea.py").write_text(IDEA)
    (folder / "scale.py").write_text("SCALE = 1\n")
    (folder / "sweep.yaml").write_text(TINY + "  Idea: {use: idea.py:Idea}\n")
    assert CommandLine(folder).run().status == 0
    return CommandLine(folder)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


def records(shiftsweep):
    return {path: path.read_bytes() for path in shiftsweep.folder.glob("results/runs/*/record.json")}


def accuracy(shiftsweep):
    cells = analysis.table(results=shiftsweep.folder / "results")
    return cells.query("algorithm == 'Idea' and split == 'id_train' and metric == 'acc'")["mean"].item()


def says_changed(shiftsweep, name, *arguments):
    [said] = {f"in {name} has changed" in flat(shiftsweep(each, *arguments).out) for each in ("table", "status")}
    return said


@pytest.mark.parametrize(("name", "old", "new"), [("idea.py", "SCALE *", "-SCALE *"), ("scale.py", "1", "-1")])
def test_an_edit_is_named_until_a_launch_has_said_why_it_retrains(study, name, old, new):
    before = accuracy(study)
    assert not says_changed(study, name)
    edit(study.folder / name, old, new)
    assert says_changed(study, name)
    assert json.loads(study("status", "--format", "json").out)["changed_files"] == [name]
    assert name in analysis.table(results=study.folder / "results").attrs["warnings"][0]
    assert f"in {name} has changed since the last launch, so it trains 1 run again" in study.run().messages
    assert accuracy(study) < before / 2 and not says_changed(study, name)
    assert "has changed" not in study.run("--set", "seeds=[1]").messages


def test_comments_docstrings_and_layout_retrain_nothing(study):
    before, table = records(study), study("table").out
    (study.folder / "idea.py").write_text(REWORDED)
    edit(study.folder / "scale.py", "1", "1  # Why.")
    assert study("table").out == table == study.run().out and records(study) == before


def test_a_docstring_that_the_code_reads_is_code(study):
    (study.folder / "scale.py").write_text('"""1"""\nSCALE = float(__doc__)\n')
    study.run()
    before = accuracy(study)
    assert not says_changed(study, "scale.py")
    edit(study.folder / "scale.py", "1", "-1")
    assert says_changed(study, "scale.py") and study.run().status == 0 and accuracy(study) < before / 2


def test_noticing_an_edit_neither_runs_the_file_nor_imports_torch(study):
    edit(study.folder / "idea.py", "class", "open('ran', 'w')\nclass")
    (study.folder / "scale.py").write_text("SCALE = (")
    script = "import sys\nfrom shiftsweep.sweeps.cli import main\n"
    script += "assert (main(['table']), main(['status']), 'torch' in sys.modules) == (0, 0, False)"
    printed = subprocess.check_output([sys.executable, "-P", "-c", script], cwd=study.folder, text=True)
    assert flat(printed).count("in idea.py, scale.py has changed") == 2 and not (study.folder / "ran").exists()


def test_an_edit_is_found_in_a_copied_study_and_from_results_that_moved_alone(study, tmp_path):
    copy = CommandLine(shutil.copytree(study.folder, tmp_path / "copy"))
    edit(copy.folder / "scale.py", "1", "2")
    assert says_changed(copy, "scale.py") and not says_changed(study, "scale.py")
    moved = ["--results", (study.folder / "results").rename(tmp_path / "moved")]
    edit(study.folder / "scale.py", "1", "2")
    assert says_changed(study, "scale.py", *moved)
    (study.folder / "scale.py").unlink()
    assert not says_changed(study, "scale.py", *moved)


def test_an_edited_module_on_the_path_is_named_too(study, monkeypatch):
    (site := study.folder / "site").mkdir()
    (site / "lab_scale.py").write_text("SCALE = 1\n")
    (study.folder / "scale.py").write_text("from lab_scale import SCALE\n")
    monkeypatch.syspath_prepend(site)
    study.run()
    assert not says_changed(study, "lab_scale")
    edit(site / "lab_scale.py", "1", "-1")
    assert says_changed(study, "lab_scale")


@pytest.fixture
def keyed_by_text(tmp_path):
    return CommandLine(shutil.copytree(REPOSITORY / "tests/fixtures/text-digests", tmp_path / "study"))


def states(shiftsweep):
    return {run["key"]: run["state"] for run in json.loads(shiftsweep("status", "--format", "json").out)["runs"]}


@pytest.mark.parametrize("comment", ["", "# Later.\n"])
def test_runs_that_were_keyed_by_the_text_stay_finished_and_continue(keyed_by_text, comment):
    shiftsweep, before, (finished, interrupted) = keyed_by_text, records(keyed_by_text), states(keyed_by_text)
    for _ in range(2):
        for path in shiftsweep.folder.glob("*.py"):
            path.write_text(comment + path.read_text())
        done = shiftsweep.run()
        assert done.status == 0 and "has changed" not in done.out + done.messages
        assert states(shiftsweep) == {finished: "step_limit", interrupted: "step_limit"}
    assert records(shiftsweep).items() > before.items()
    record = json.loads((shiftsweep.folder / "results/runs" / interrupted / "record.json").read_text())
    assert record["resumed_from"] == 12


@pytest.mark.parametrize(
    ("name", "old", "new", "count"),
    [("layers.py", "Tanh", "ReLU", "2 runs"), ("idea.py", "max", "min", "2 runs"), ("cost.py", "!=", "==", "1 run")],
)
def test_an_edit_retrains_runs_that_were_keyed_by_the_text(keyed_by_text, name, old, new, count):
    finished, _ = states(keyed_by_text)
    edit(keyed_by_text.folder / name, old, new)
    done = keyed_by_text.run("--dry-run")
    assert f"in {name} has changed since the last launch, so it trains {count} again" in done.messages
    assert finished not in done.out


def test_runs_that_were_keyed_by_the_text_are_found_without_the_stored_copy(tmp_path):
    study = CommandLine(shutil.copytree(REPOSITORY / "tests/fixtures/format-1", tmp_path / "study"))
    shutil.rmtree(study.folder / "results/code")
    assert [" done " in line for line in study.run("--dry-run").out.splitlines() if " Idea " in line] == [True, True]


def test_of_two_stored_texts_of_the_same_code_the_one_with_the_sweep_s_runs_is_taken(keyed_by_text):
    before, idea = states(keyed_by_text), keyed_by_text.folder / "idea.py"
    idea.write_text(text := idea.read_text() + "# Another sweep was launched with this.\n")
    (keyed_by_text.folder / f"results/code/{hashlib.sha256(text.encode()).hexdigest()[:16]}.py").write_text(text)
    assert keyed_by_text.run().status == 0 and states(keyed_by_text).keys() == before.keys()


def test_a_file_s_digest_is_the_same_on_every_python(study):
    (study.folder / "scale.py").write_text(
        "def f(x, /, *, w=3):\n    match x:\n        case None: return f'{x:>{w}}' f'{x = }' ''\nSCALE = 1\n"
    )
    study.run()
    assert "544fdf25f0411594" in {path.name for path in (study.folder / "results/code").iterdir()}


def test_a_library_that_pip_installed_into_a_folder_is_not_the_user_s_code(study, tmp_path, monkeypatch):
    with zipfile.ZipFile(wheel := tmp_path / "far_library-1-py3-none-any.whl", "w") as archive:
        archive.writestr("far_library/__init__.py", "from .inner import ONE\n")
        archive.writestr("far_library/inner.py", "ONE = 1\n")
        archive.writestr("far_library-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: far_library\nVersion: 1\n")
        archive.writestr("far_library-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("far_library-1.dist-info/RECORD", "".join(f"{name},,\n" for name in archive.namelist()))
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--target", site := tmp_path / "site"]
    subprocess.run([*install, wheel], env=os.environ | {"HOME": str(tmp_path)}, check=True)
    (site / "own_beside_it.py").write_text("TWO = 2\n")
    (study.folder / "scale.py").write_text("from far_library import ONE as SCALE\nimport own_beside_it\n")
    monkeypatch.syspath_prepend(site)
    study.run()
    _, run = json.loads(study("status", "--format", "json").out)["runs"]
    assert [name for name in run["code"] if not name.startswith("shiftsweep.")] == ["own_beside_it"]
