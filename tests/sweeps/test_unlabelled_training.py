"""Algorithms that train on the unlabelled inputs of the test environments."""

import numpy as np
import pandas as pd
import pytest
import torch
from reference import THREE_ENVIRONMENTS, setup_of, sweep_of
from researcher import cells, run, table
from support import TINY, arrays_sweep, blobs, jobs_of, own_algorithm, plan, train, weights

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.loading.feed import Feed
from shiftsweep.trainables.algorithms import MCC, Step, UnlabelledOutputs
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.training.averaging import measure_batch_norm
from shiftsweep.trainables.training.trainer import RunTrainer

CPU = torch.device("cpu")
METHODS = {name: {"unlabelled": True} for name in ("DANN", "CORAL", "MMD")} | {
    "CDAN": {"discriminator_width": 8},
    "MCC": {},
    "PseudoLabel": {"threshold": 0.5},
    "FixMatch": {"threshold": 0.5},
}
ALL = "".join(f"  {name}: {options}\n" for name, options in METHODS.items())
READS = "unlabelled: ClassVar[bool] = True\n"
CLASS_VAR = "from typing import ClassVar"


def images(seed=0):
    """Sorted by class within a, b and c."""
    inputs = np.random.default_rng(seed).integers(256, size=(90, 6, 6, 3), dtype=np.uint8)
    return inputs, np.tile(np.repeat([0, 1], 15), 3), np.repeat(list("abc"), 30)


def outcomes(folder, arrays, *overrides):
    """For ERM and then each method, the weights and the logits."""
    folder.mkdir()
    results, records = train(folder, arrays_sweep(folder, *arrays) + ALL, "max_steps=6", "eval_every=2", *overrides)
    logits = [results.predictions(each["key"], ending="/logits") for each in records]
    return [
        (
            [value.tolist() for value in weights(results, each["key"]).values()],
            {name: sorted(values.tolist()) for name, values in own.items()},
        )
        for each, own in zip(records, logits, strict=True)
    ]


@pytest.mark.parametrize("setting", ["sampler=class_balanced", "unlabelled_fraction=0.5"])
def test_the_target_s_inputs_reach_every_method_and_its_labels_none(tmp_path, setting):
    settings = (setting, "best=id_valid/nll", "augment=true")
    inputs, labels, names = images()
    plain = outcomes(tmp_path / "plain", (inputs, labels, names), *settings)
    permuted = np.r_[labels[:60], np.random.default_rng(1).permutation(labels[60:])]
    assert outcomes(tmp_path / "permuted", (inputs, permuted, names), *settings) == plain

    other = outcomes(tmp_path / "other", (np.r_[inputs[:60], inputs[60:] // 2], labels, names), *settings)
    assert [ours[0] == theirs[0] for ours, theirs in zip(plain, other, strict=True)] == [True] + [False] * len(METHODS)


@pytest.mark.parametrize("fraction", [0, 0.3])
def test_a_step_has_erm_s_examples_and_draws_from_all_that_the_method_may_see(tmp_path, fraction):
    inputs, labels, _ = blobs(120)
    text = arrays_sweep(tmp_path, inputs, labels, np.repeat(list("abcd"), 30)) + "  MCC: {}\n"
    settings = ("test_envs=[c, d]", f"unlabelled_fraction={fraction}", "sampler=pooled")
    erm, mcc = (job.set_up() for job in jobs_of(tmp_path, text, *settings)[1])
    drawn = set()
    for number in range(100):
        theirs, ours = erm.batch(0, number, Feed()), mcc.batch(0, number, Feed())
        assert torch.equal(ours.inputs, theirs.inputs) and theirs.unlabelled is None
        assert ours.unlabelled.inputs.shape == (8, 4)
        drawn |= set(ours.unlabelled.inputs[:, 0].tolist())
    scored = {value for each in mcc.splits["ood_test"].values() for value in each.inputs[:, 0].tolist()}
    target = set(np.float32(inputs[60:, 0]).tolist())
    assert len(scored) == 60 * (1 - fraction)
    assert drawn == (target - scored if fraction else target)


def test_a_user_s_loss_gets_the_target_and_its_views_beside_those_of_the_source(tmp_path):
    body = """
def transform_batch(self, batch, random):
    views = [batch.unlabelled.new_view(random), 1 - batch.unlabelled.inputs]
    return batch.replace(views=[batch.inputs / 2], unlabelled=batch.unlabelled.replace(views=views))
"""
    text = own_algorithm(tmp_path, READS + body, before=CLASS_VAR).replace("  ERM: {}\n", "")
    setup = setup_of(tmp_path, text, *THREE_ENVIRONMENTS)
    with running(setup.network, CPU, "float32", 5, 1) as engine:
        trainer = RunTrainer(setup, engine)
        step = trainer.forward(batch := trainer.next_batch())
    target = step.unlabelled
    assert not hasattr(target, "labels") and not hasattr(batch.unlabelled, "labels")
    for outputs, inputs in zip(
        [target, *target.views], [batch.unlabelled.inputs, *batch.unlabelled.views], strict=True
    ):
        torch.testing.assert_close((outputs.logits, outputs.features), tuple(setup.network(inputs)))
    views = torch.cat([view.logits for each in step.environments for view in each.views])
    torch.testing.assert_close(views, setup.network(batch.inputs / 2)[0])


def test_a_loss_that_does_not_ask_for_the_target_is_told_how(tmp_path):
    text = own_algorithm(tmp_path, "def loss(self, step): return Loss(step.unlabelled.logits.mean())")
    with pytest.raises(InputError, match="must say so, with `unlabelled"):
        jobs_of(tmp_path, text)


@pytest.mark.parametrize("name", ["DANN", "CORAL", "MMD"])
def test_the_option_changes_the_key_only_if_true_and_makes_one_environment_enough(tmp_path, name):
    absent, off, on = (
        plan(tmp_path, sweep_of(name, options))[0].spec for options in ("{}", "{unlabelled: false}", METHODS[name])
    )
    assert absent.key == off.key != on.key
    assert "unlabelled" not in str(off.described)
    assert jobs_of(tmp_path, sweep_of(name, METHODS[name]), "train_envs=[0]")


def test_a_run_is_not_rescored_for_another_target(tmp_path):
    text = TINY + "  MCC: {}\n"
    train(tmp_path, text, "train_envs=[0]", "test_envs=[30]")
    _, records = train(tmp_path, text, "train_envs=[0]", "test_envs=[60]")
    assert [bool(each.get("trained_as")) for each in records] == [True, False]


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("CDANN: {unlabelled: true}", [], "CDAN uses predictions"),
        ("MCC: {lr: {loguniform: [1e-3, 1]}}", ["num_samples=2", "search={}"], "trials never get"),
        ("FixMatch: {}", [], "PseudoLabel can"),
        ("CORAL: {unlabelled: true}", ["sampler=pooled", "batch_size=1"], "batch_size 2 or more"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, algorithm, settings, message):
    with pytest.raises(InputError, match=message):
        jobs_of(tmp_path, arrays_sweep(tmp_path, *blobs()).replace("ERM: {}", algorithm), *settings)


def test_batch_norm_is_measured_on_the_target_too(tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\nfrom shiftsweep.trainables.models import Model, Network\nclass Net(Model):\n"
        "    def build(self, shape, classes): return Network(nn.BatchNorm1d(4), nn.Linear(4, classes))"
    )
    inputs, labels, names = blobs()
    inputs[names == "c"] += 5
    text = arrays_sweep(tmp_path, inputs, labels, names).replace("ERM", "MCC")
    setup = setup_of(tmp_path, text, "model=net.py:Net", "batch_size=full", "valid_fraction=0")
    with running(setup.network, CPU, "float32", None, 1) as engine:
        measure_batch_norm(setup, engine, 1, lambda: None)
    np.testing.assert_allclose(setup.network.body.running_mean, inputs.mean(axis=0), rtol=1e-5)


def test_mcc_bears_a_class_that_no_input_could_have():
    logits = torch.tensor([[500.0, 0, -500], [0, 500, -500]], requires_grad=True)
    penalty = MCC().penalty(Step(1, [], {}, UnlabelledOutputs(logits, logits)))
    assert penalty.item() == pytest.approx(1 / 3)
    assert torch.autograd.grad(penalty, logits)[0].isfinite().all()


def sites(folder, **options):
    inputs, labels, names = blobs()
    pd.DataFrame(inputs, columns=list("wxyz")).assign(label=labels, environment=names).to_csv(
        folder / "sites.csv", index=False
    )
    return {"Sites": {"use": "Table", "path": "sites.csv", "test_envs": "each", **options}}


@pytest.mark.parametrize(("fraction", "words"), [(0, "the scored test inputs"), (0.5, "that are not scored")])
def test_the_table_marks_them_and_says_which_inputs_they_saw(tmp_path, fraction, words):
    algorithms = {"CORAL": {}, "Target": {"use": "CORAL", "unlabelled": True}, "MCC": {}}
    run(tmp_path, sites(tmp_path, unlabelled_fraction=fraction), algorithms)
    marked = {name for name, cell in cells(tmp_path, "ood_test/acc").items() if cell["saw_test_inputs"]}
    assert marked == {"Target", "MCC"}
    assert [words in each for each in table(tmp_path)["warnings"] if "§" in each] == [True]


def test_no_soup_mixes_runs_that_saw_the_target_with_others(tmp_path):
    algorithms = {"CORAL": {"unlabelled": {"grid_search": [False, True]}}}
    assert "use of unlabelled inputs" in run(tmp_path, sites(tmp_path), algorithms, status=2, soups="uniform")
