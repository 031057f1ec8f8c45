"""A results folder runs no code unless this user launched that code, or says to trust it."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import support
from command_line import CommandLine
from support import COMMAND, REPOSITORY, TINY

from shiftsweep.trainables import load_model
from shiftsweep.trainables.store.files import ResultsError

LEAVES_A_TRACE = "import os\nopen(os.environ['TRACE'], 'a').close()\n"
PARTS = """
import sys
import numpy as np
from torch import nn
from shiftsweep.datasets.arrays import ArrayDataset
from shiftsweep.trainables.algorithms import ERM
from shiftsweep.trainables.models import Model, Network

sys.path.insert(0, os.path.dirname(__file__))
try:
    __import__("optional_speedup")
except ImportError:
    pass
sys.path.pop(0)

class Blobs(ArrayDataset):
    def read(self):
        rows = np.arange(200)
        return np.random.default_rng(0).normal(size=(200, 2)) + rows[:, None] % 2, rows % 2, rows // 100

class Net(Model):
    library: str = "torch"
    width: int = 4
    def build(self, shape, classes):
        __import__(self.library)
        return Network(nn.Linear(2, self.width), nn.Linear(self.width, classes))

class Plain(ERM):
    pass

class Adapting(ERM):
    def adapt_network(self, shapes):
        return shapes.network

def cost(probabilities, labels):
    return probabilities.max()
"""
SWEEP = TINY.replace("RotatedDigits: {}", "Blobs: {use: parts.py:Blobs, test_envs: [1]}")
SWEEP += """  Plain: {use: parts.py:Plain}
  Adapting: {use: parts.py:Adapting}
  Net: {use: ERM, model: parts.py:Net}
metrics:
  cost: {use: parts.py:cost, better: lower}
"""


@pytest.fixture(scope="module")
def colleague(tmp_path_factory):
    """Their study. They share this machine's cache, and launched in a process of their own."""
    folder = tmp_path_factory.mktemp("colleague")
    (folder / "parts.py").write_text(LEAVES_A_TRACE + PARTS)
    (folder / "sweep.yaml").write_text(SWEEP)
    np.save(folder / "new.npy", np.float32([[0, 0], [1, 1]]))
    theirs = {"XDG_STATE_HOME": str(folder / "state"), "TRACE": str(folder / "trace")}
    done = support.launch(folder, "--debug", **theirs)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture
def received(colleague, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("TRACE", str(tmp_path / "trace"))
    shutil.copytree(colleague / "results", tmp_path / "results")
    shutil.copy(colleague / "new.npy", tmp_path)
    return CommandLine(tmp_path)


def key_of(shiftsweep, label):
    runs = json.loads(shiftsweep("status", "--format", "json").out)["runs"]
    return next(run["key"] for run in runs if run["algorithm"] == label)


def has_run(shiftsweep):
    return (shiftsweep.folder / "trace").exists()


def launch_the_same_code(received, colleague, *arguments):
    (own := received.folder / "own").mkdir()
    (own / "parts.py").write_text("# My copy.\n" + (colleague / "parts.py").read_text())
    shutil.copy(colleague / "sweep.yaml", own)
    assert CommandLine(own).run("--set", "seeds=[5]", *arguments).status == 0


def test_reading_results_runs_nothing(received):
    (received.folder / "results/code/optional_speedup.py").write_text(LEAVES_A_TRACE)
    script = """
from shiftsweep import analysis
from shiftsweep.sweeps.cli import main
for words in ("table --row cost --temperature", "status", "list", "clean", "report --errors pictures", *PREDICT):
    assert main(words.split()) == 2 * (words in PREDICT[2:]), words
analysis.table(), analysis.load(), analysis.predictions()
"""
    commands = [f"predict {key_of(received, label)} new.npy" for label in ("ERM", "Plain", "Adapting", "Net")]
    subprocess.run([sys.executable, "-P", "-c", f"PREDICT = {commands}{script}"], cwd=received.folder, check=True)
    assert not has_run(received)


@pytest.mark.parametrize("label", ["Adapting", "Net"])
def test_a_stranger_s_code_runs_only_when_it_is_trusted(received, label):
    key, results = key_of(received, label), received.folder / "results"
    for _ in range(2):
        refused = received("predict", key, "new.npy")
        assert (refused.status, refused.out) == (2, "") and "--trust-code" in refused.messages
        with pytest.raises(ResultsError, match="trust_code=True"):
            load_model(key, results)
        assert len(received("predict", key, "new.npy", "--trust-code").out.splitlines()) == 3
        assert len(load_model(key, results, trust_code=True).predict(received.folder / "new.npy")) == 2


def test_code_that_the_user_launched_runs_from_any_folder_and_takes_nothing_else_from_it(received, colleague):
    launch_the_same_code(received, colleague, "--set", "algorithms.Net.model={use: parts.py:Net, width: 5}")
    shutil.rmtree(received.folder / "own")
    (received.folder / "results/code/optional_speedup.py").write_text("raise SystemExit('it was imported')")
    done = support.shiftsweep("predict", key := key_of(received, "Net"), "new.npy", cwd=received.folder)
    assert (done.returncode, len(done.stdout.splitlines())) == (0, 3), done.stderr
    assert received("predict", key, "new.npy", "--no-own-code").status == 2


@pytest.mark.parametrize("changed", ["the stored file", "an option that names a module"])
def test_trust_goes_by_what_would_run_and_not_by_its_name(received, colleague, changed):
    launch_the_same_code(received, colleague)
    key = key_of(received, "Net")
    assert received("predict", key, "new.npy").status == 0
    if changed == "the stored file":
        [path] = received.folder.glob("results/code/*.py")
        path.write_text(path.read_text() + "print('more')\n")
    else:
        path = received.folder / "results/runs" / key / "record.json"
        path.write_text(path.read_text().replace('"library": "torch"', '"library": "colorsys"'))
    assert received("predict", key, "new.npy").status == 2


def test_an_earlier_version_s_run_is_trusted_once_its_sweep_is_launched_again(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    study = CommandLine(shutil.copytree(REPOSITORY / "tests/fixtures/text-digests", tmp_path / "study"))
    key, results = key_of(study, "Finished"), study.folder / "results"
    with pytest.raises(ResultsError, match="trust_code=True"):
        load_model(key, results)
    (study.folder / "layers.py").write_text("# Later.\n" + (study.folder / "layers.py").read_text())
    assert study.run().status == 0 and load_model(key, results).key == key


def test_the_ui_imports_nothing_from_the_results_folder(received):
    for folder in (results := received.folder / "results", results / "logs"):
        folder.mkdir(exist_ok=True)
        for module in ("mlflow", "flask", "uvicorn"):
            (folder / f"{module}.py").write_text(LEAVES_A_TRACE)
    with subprocess.Popen([*COMMAND, "ui", "--no-browser"], cwd=received.folder, stdout=subprocess.PIPE) as ui:
        address = ui.stdout.readline()
        ui.terminate()
    assert address.startswith(b"http://127.0.0.1") and not has_run(received)
