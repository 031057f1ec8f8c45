"""The manual and the preset `algorithms` cover the registry, and the example of an open step trains."""

import re
import shutil

import pytest
import torch
from published.manual import DOCS, README, blocks
from reference import setup_of
from support import REPOSITORY, TINY, plan, train

from shiftsweep.sweeps.config.sweep_file import find
from shiftsweep.trainables.algorithms import ALGORITHMS, Algorithm
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.training.trainer import RunTrainer

EXAMPLE = REPOSITORY / "examples" / "own-study"


@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_manual_describes_each_algorithm(name):
    guide, described = ((folder / "algorithms.md").read_text("utf-8") for folder in (DOCS, DOCS / "reference"))
    assert re.search(rf"\b{name}\b", guide)
    assert f"| [`{name}`](#{name.lower()}) |" in described
    assert f"<!-- reference algorithm {name} -->" in described or not ALGORITHMS[name].model_fields


def test_the_readme_counts_the_algorithms_rightly():
    assert f"[{len(ALGORITHMS)} algorithms]" in README.read_text("utf-8")


def test_the_manual_names_every_hook():
    hooks = [name for name in vars(Algorithm) if not name.startswith(("_", "model_"))]
    page = (DOCS / "extending.md").read_text("utf-8")
    assert [name for name in hooks if f"`{name}" not in page] == []


def test_the_manual_s_method_of_two_stages_trains_in_its_second(tmp_path):
    [block] = [block for block in blocks("python") if "class SelfTaught" in block.text]
    (tmp_path / "own.py").write_text(block.text, "utf-8")
    text = TINY + "  Own: {use: ./own.py:SelfTaught, first_steps: 10}\n"
    results, records = train(tmp_path, text)
    erm, own = ([point.training["risk"] for point in results.history(record["key"])] for record in records)
    assert own[0] == erm[0]
    assert own[1] != erm[1]


def test_the_preset_holds_every_algorithm_and_outlasts_each_warm_up(tmp_path):
    runs = plan(tmp_path, find("algorithms"), "seeds=[0]")
    assert {type(run.spec.algorithm) for run in runs} == set(ALGORITHMS.values())
    assert all(getattr(run.spec.algorithm, "warmup_steps", 0) < run.spec.settings.max_steps for run in runs)


def test_the_example_with_two_views_trains_its_projection_and_logs_its_curve(tmp_path):
    assert len((EXAMPLE / "two_views.py").read_text("utf-8").splitlines()) < 30
    shutil.copy(EXAMPLE / "two_views.py", tmp_path)
    text = (EXAMPLE / "two_views.yaml").read_text("utf-8")
    short = ("seeds=[0]", "algorithms.ERM=null", "algorithms.TwoViews.weight=1", "max_steps=40", "eval_every=10")

    setup = setup_of(tmp_path, text, *short)
    before = [weight.clone() for weight in setup.modules.parameters()]
    with running(setup.network, torch.device("cpu"), "float32", setup.chunk, 1) as engine:
        RunTrainer(setup, engine).update()
    assert [torch.equal(*pair) for pair in zip(before, setup.modules.parameters(), strict=True)] == [False] * 4

    results, [record] = train(tmp_path, text, *short)
    first, *_, last = (point.training for point in results.history(record["key"]))
    assert last["risk"] < first["risk"]
    assert last["penalty"] < first["penalty"]
    assert last["algorithm/matched"] > 1.3 * first["algorithm/matched"]
