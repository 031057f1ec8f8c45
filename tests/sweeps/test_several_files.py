"""A method, model or dataset of several files: which files travel, and what counts in the key."""

import contextlib
import json
import shutil
import subprocess
import sys
import tokenize

import pytest
from command_line import CommandLine
from support import REPOSITORY, TINY, jobs_of, plan, sweep_plan_of, train

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.storage.folders import Folders
from shiftsweep.sweeps.cluster import head_agent
from shiftsweep.sweeps.cluster.exchange import UploadBundle, merge_results
from shiftsweep.sweeps.config.launch_options import LaunchOptions
from shiftsweep.sweeps.config.sweep_file import read_sweep
from shiftsweep.sweeps.planning.data_sources import DataSources
from shiftsweep.sweeps.planning.expansion import expand_sweep
from shiftsweep.sweeps.planning.sweep_plan import SweepPlan
from shiftsweep.trainables.code_tracking import own_imports
from shiftsweep.trainables.code_tracking.user_code import Source, sources_of
from shiftsweep.trainables.store.results import Results
from shiftsweep.trainables.tune_trainable import pack


def method(imports="", value="1", inside="pass"):
    return f"""from shiftsweep.trainables.algorithms import Algorithm, Loss
{imports}
class Idea(Algorithm):
    def value(self):
        {inside}
        return {value}
    def loss(self, step):
        return Loss(self.value() * step.risks.mean())
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def sweep(*uses):
    return TINY.replace("  ERM: {}\n", "".join(f"  M{i}: {{use: ./{use}}}\n" for i, use in enumerate(uses)))


def run_of(folder, files, main="idea.py"):
    write(folder, files)
    return plan(folder, sweep(f"{main}:Idea"))[0]


def source_of(run):
    return sources_of(run.spec.algorithm)[0]


X = "x = 7"
LAB = {"lab/__init__.py": "", "lab/nets.py": X}
METHODS = LAB | {"lab/methods/__init__.py": ""}
# The first file is the one that `use:` names.
LAYOUTS = {
    "import": {"idea.py": method("import losses", "losses.x"), "losses.py": X},
    "from": {"idea.py": method("from losses import x", "x"), "losses.py": X},
    "relative": {"idea.py": method("from .losses import x", "x"), "losses.py": X},
    "one module by two routes": {
        "idea.py": method("import losses\nfrom . import losses as same\nsame.x = 7", "losses.x"),
        "losses.py": "x = 0",
    },
    "dotted": {"idea.py": method("import lab.nets, lab.nets as nets", "lab.nets.x and nets.x"), **LAB},
    "no __init__": {"idea.py": method("from lab import nets", "nets.x"), "lab/nets.py": X},
    "star": {"idea.py": method("from lab import *", "nets.x"), **LAB, "lab/__init__.py": "__all__ = ['nets']"},
    "in a function": {"idea.py": method("", "x", "from a import x"), "a.py": "from b import x", "b.py": X},
    "circle": {"idea.py": method("import a\nseven = 7", "a.f()"), "a.py": "import idea\ndef f(): return idea.seven"},
    "re-export": {"idea.py": "from lab.nets import Idea", **LAB, "lab/nets.py": method("", "7")},
    "in a package": {"lab/methods/idea.py": method("from ..nets import x", "x"), **METHODS},
    "absolute in a package": {"lab/methods/idea.py": method("from lab.nets import x", "x"), **METHODS},
    "beside the package": {"lab/idea.py": method("from top import x", "x"), "lab/__init__.py": "", "top.py": X},
    "in plain folders": {"lab/methods/idea.py": method("from lab.nets import x", "x"), "lab/nets.py": X},
    "__init__": {
        "lab/__init__.py": "from .a import Idea",
        "lab/a.py": method("from lab.b import x", "x"),
        "lab/b.py": X,
    },
    "odd name": {"my-idea.v2.py": method("from losses import x", "x"), "losses.py": X},
    "named as its package": {"lab.py": method("from lab.nets import x", "x"), **LAB},
}


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_exactly_the_imported_files_travel_and_count(tmp_path, files):
    main, path, modules = next(iter(files)), list(sys.path), set(sys.modules)
    run = run_of(tmp_path / "a", files | {"plots.py": "1 / 0", "lab/plots.py": "1 / 0"}, main)
    assert sorted(source_of(run).files.values()) == sorted(files.values())
    shutil.rmtree(tmp_path / "a")
    assert run.spec.algorithm.value() == 7
    assert sys.path == path and {"lab", "losses", "idea", "a"}.isdisjoint(sys.modules.keys() - modules)
    assert run_of(tmp_path / "moved", files, main).key == run.key
    for name, text in files.items():
        assert run_of(tmp_path / "moved", files | {name: text + "\n# Noted"}, main).key == run.key
        assert run_of(tmp_path / "moved", files | {name: text + "\nedited = 1"}, main).key != run.key


@pytest.mark.parametrize(
    "imports",
    [
        "import random, yaml, json\nrandom.random, yaml.safe_load",
        "if __name__ == '__main__':\n  import plots",
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n  import plots",
    ],
)
def test_a_file_that_imports_no_other_has_the_digest_of_that_file_alone(tmp_path, imports):
    neighbours = dict.fromkeys(["__init__.py", "random.py", "yaml/__init__.py", "json/a.py", "plots.py"], "1 / 0")
    run = run_of(tmp_path, {"idea.py": method(imports), **neighbours})
    assert source_of(run).digest == Source("any.py", method(imports)).digest


def test_a_neighbour_with_a_library_s_name_is_pointed_out_and_can_be_imported_relatively(tmp_path, caplog):
    idea = method("import random\nfrom .random import x", "random.randint(x, x)")
    assert run_of(tmp_path, {"idea.py": idea, "random.py": X}).spec.algorithm.value() == 7
    assert caplog.text.count("`random` is the library") == 1


def test_each_method_has_its_own_helper_even_if_another_is_on_the_path(tmp_path, monkeypatch):
    idea = method("", "utils.x", "import utils")
    write(tmp_path, {"a/idea.py": idea, "a/utils.py": "x = 1", "b/idea.py": idea, "b/utils.py": "x = 2"})
    before = plan(tmp_path, text := sweep("a/idea.py:Idea", "b/idea.py:Idea"))
    monkeypatch.syspath_prepend(tmp_path / "a")
    write(tmp_path, {"b/utils.py": "x = 3"})
    after = plan(tmp_path, text)
    assert [run.spec.algorithm.value() for run in before + after] == [1, 2, 1, 3]
    assert (after[0].key, after[0].code) == (before[0].key, before[0].code)


def test_a_helper_s_import_from_the_path_is_tracked_outside_the_key(tmp_path, monkeypatch):
    files = {"idea.py": method("import near"), "near.py": "def f(): import far", "site/far.py": X}
    write(tmp_path, files)
    monkeypatch.syspath_prepend(tmp_path / "site")
    before, after = run_of(tmp_path, files), run_of(tmp_path, {"site/far.py": "x = 8"})
    assert before.key == after.key and before.code["far"] != after.code["far"]


def test_classes_of_one_name_never_share_a_key(tmp_path):
    write(tmp_path, {"lab/a.py": method("from . import b"), "lab/b.py": method("from . import a", "2")})
    assert len({run.key for run in plan(tmp_path, sweep("lab/a.py:Idea", "lab/b.py:Idea"))}) == 2
    write(tmp_path, {"idea.py": "from lab.a import Idea\nfrom lab.b import Idea as Other"})
    with pytest.raises(InputError, match="two classes that were defined as Idea"):
        plan(tmp_path, sweep("idea.py:Idea", "idea.py:Other"))


def test_a_launch_reads_each_file_once(tmp_path, monkeypatch):
    write(tmp_path, {"a.py": method("import losses"), "b.py": method("import losses", "2"), "losses.py": X})
    opened, original = [], tokenize.open
    monkeypatch.setattr(tokenize, "open", lambda path: opened.append(str(path)) or original(path))
    jobs_of(tmp_path, sweep("a.py:Idea", "b.py:Idea"), "lr={grid_search: [0.1, 0.2]}")
    assert opened.count(str(tmp_path / "losses.py")) == 1


COUNTER = "class Counter:\n  n = 0\n  def next(self):\n    self.n += 1\n    return self.n"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"losses.py": "x ="}, r'(?s)losses.py", line 1.*SyntaxError'),
        ({"losses.py": "\nx = 1 / 0"}, r'(?s)idea.py", line 2.*losses.py", line 2.*x = 1 / 0.*ZeroDivisionError'),
        ({"losses.py": "def x(): return [][0]"}, r'(?s)losses.py", line 1.*IndexError'),
        ({"losses.py": "from .absent import x"}, "No module named 'absent'"),
        ({"losses.py": "import importlib\nimportlib.import_module('.a', __package__)", "a.py": X}, "import statements"),
        ({"losses.py": "import a, b", "a.py": "", "b.py": ""}, "more than 2 files"),
        ({"losses.py": "#" * 3_000_001}, "3 MB"),
        (
            {
                "idea.py": method("from losses import Counter", "self._c.next()").replace(
                    "    def value", "    _c: Counter = Counter()\n    def value"
                ),
                "losses.py": COUNTER,
            },
            "changes self._c from step to step",
        ),
    ],
)
def test_a_mistake_in_a_helper_is_bad_input(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(own_imports, "MAX_HELPERS", 2)
    write(tmp_path, {"idea.py": method("from losses import x", "x()")} | files)
    for _ in range(2):
        with pytest.raises(InputError, match=expected) as refusal:
            jobs_of(tmp_path, sweep("idea.py:Idea"))
        assert "user_code.py" not in str(refusal.value)


def test_a_name_that_could_mean_two_files_is_refused(tmp_path):
    with pytest.raises(InputError, match="`nets` could mean"):
        run_of(tmp_path, {"lab/idea.py": method("import nets"), "nets.py": X, **LAB}, "lab/idea.py")


def test_a_process_that_lacks_the_files_shows_the_lines_of_each_version(tmp_path):
    for number in (1, 2):
        write(tmp_path / "study", {"idea.py": method("import a"), "a.py": f"\f\ndef f(): return {number} / 0"})
        (tmp_path / str(number)).write_bytes(pack(jobs_of(tmp_path / "study", sweep("idea.py:Idea"))[1][0]))
    shutil.rmtree(tmp_path / "study")
    code = """
import sys, traceback
from shiftsweep.trainables.tune_trainable import unpack
for name in "121":
    try:
        sys.modules[unpack(open(name, "rb").read()).spec.algorithm.__module__].a.f()
    except ZeroDivisionError as error:
        print(traceback.extract_tb(error.__traceback__)[-1].line)
"""
    shown = subprocess.check_output([sys.executable, "-P", "-c", code], cwd=tmp_path, text=True)
    assert shown.splitlines() == [f"def f(): return {number} / 0" for number in "121"]


def test_a_dataset_is_decoded_again_when_its_helper_changes(tmp_path):
    data = """
import numpy as np, sizes
from shiftsweep.datasets.arrays import ArrayDataset
class Blobs(ArrayDataset):
    def read(self):
        rows = np.arange(2 * sizes.n)
        return np.random.default_rng(0).normal(size=(len(rows), 2)), rows % 2, rows // sizes.n
"""
    for size in (50, 60):
        write(tmp_path, {"data.py": data, "sizes.py": f"n = {size}"})
        _, [record] = train(tmp_path, TINY.replace("RotatedDigits: {}", "B: {use: data.py:Blobs, test_envs: [1]}"))
        assert record["scores"]["ood_test"]["1"]["n"] == size


@pytest.mark.parametrize("layout", ["absolute in a package", "in a package", "in a function"])
def test_a_head_and_the_stored_copy_give_the_same_digest(tmp_path, layout):
    files = LAYOUTS[layout]
    write(study := tmp_path / "study", files | {"plots.py": ""})
    text = sweep(f"{next(iter(files))}:Idea")
    sweep_plan, [job] = jobs_of(study, text)
    [source] = sources_of(job.spec.algorithm)

    def upload(name):
        bundle = UploadBundle(tmp_path / name, "code")
        return bundle.add_sweep(sweep_plan_of(study, text), LaunchOptions(study / "sweep.yaml"))[1]

    identity = upload("links")
    head = shutil.copytree(tmp_path / "links", tmp_path / "head")
    assert len(list(head.rglob("*.py"))) == len(files)
    write(study, {list(files)[-1]: "x = 8"})
    assert upload("edited") != identity
    known = {typed: head / copy for typed, copy in json.loads((head / "paths.json").read_text()).items()}
    [template] = expand_sweep(read_sweep(head / "sweep" / "sweep.yaml", [], known)).examples
    assert sources_of(template.algorithm)[0].digest == source.digest

    merge_results(sweep_plan.results, laptop := Results(tmp_path / "laptop"), set(), checkpoints=False)
    assert run_of(laptop.code_folder / source.digest, {}, source.name).key == job.spec.key


def test_a_head_learns_the_digests_of_old_runs_and_the_laptop_keeps_its_own_paths(tmp_path, monkeypatch):
    study = shutil.copytree(REPOSITORY / "tests/fixtures/text-digests", tmp_path / "study")
    laptop = Results(study / "results")
    [before], sweep = laptop.launches(), expand_sweep(read_sweep(study / "sweep.yaml", [], results=laptop))
    sweep_plan = SweepPlan(sweep, DataSources(sweep, Folders.choose(), laptop), laptop)
    bundle = UploadBundle(tmp_path / "links", "code")
    arguments, _ = bundle.add_sweep(sweep_plan, LaunchOptions(study / "sweep.yaml", mlflow=False))
    bundle.add_results(sweep_plan, head_agent.HeadState())
    with contextlib.chdir(head := shutil.copytree(bundle.folder, tmp_path / "head")):
        monkeypatch.setattr(head_agent, "results", Results(head_agent.RESULTS))
        head_agent._unpack_inbox()
    done = CommandLine(head)("run", *(each for each in arguments if "--address" not in each), "--debug")
    assert "1 already finished" in done.messages

    merge_results(Results(head / "results"), laptop, before.keys, checkpoints=False)
    shutil.rmtree(head)
    assert laptop.launches()[-1].keys == before.keys and "has changed" not in CommandLine(study)("table").out
    write(study, {"layers.py": X})
    assert "layers.py has changed" in CommandLine(study)("status").out
