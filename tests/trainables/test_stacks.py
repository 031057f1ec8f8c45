"""Small models that train as a stack, against the same runs trained one by one."""

import numpy as np
import pytest
import torch
from reference import THREE_ENVIRONMENTS, sweep_of
from shared_steps import everything, first_job, planned_jobs, reused_steps, train_sharing
from support import TINY, StopsAfter, own_algorithm, sweep_plan_of, train, weights
from test_every_algorithm import source_only_cases_of

from shiftsweep.trainables.algorithms import ALGORITHMS
from shiftsweep.trainables.store.layout import RunFile
from shiftsweep.trainables.store.results import Results
from shiftsweep.trainables.trial.attempt import attempt

RATES = "lr={grid_search: [1e-3, 3e-3, 1e-2, 2e-2]}"
SMALL = (*THREE_ENVIRONMENTS, "eval_every=4", "eval_sample=8", "max_steps=8", "stack_size=32")
# Adam turns the rounding of a gradient near 0 into a whole step, and would hide a wrong scale.
SGD = ("optimizer=sgd", "clip_grad_norm=5")
STACKED = [name for name, kind in ALGORITHMS.items() if vars(kind).get("stack_options") is not None]
VALUES = {
    "penalty_weight": [0.3, 2, 0, 7.1],
    "warmup_steps": [0, 2, 5, 30],
    "warmup_weight": [0.1, 0.5, 1.5, 0],
    "rescale": [True, False, True, True],
    "reset_optimizer": [True, True, False, True],
    "variance_weight": [0.1, 0, 1, 3],
    "kernel_width": [0.1, 0.2, 0.4, 1],
    "variance_decay": [0, 0.5, 0.9, 0.99],
    "quantile_lr": [1e-3, 1e-2, 2e-2, 1e-4],
    "cosine_steps": [1, 2, 3, 9],
    "gamma": [0, 0.5, 1, 3],
    "hard_gamma": [5, 2, 1, 0.5],
    "eta": [0, 0.01, 0.5, 2],
    "l1": [0.1, 0.2, 0.5, 1],
    "subsamples": [1, 2, 1, 2],
    "min_group_size": [1, 2, 3, 4],
    "batch_share": [0.1, 0.5, 0.9, 1],
}


def four_that_differ(name):
    """In the learning rate, and in every option that may differ within a stack."""
    fixed = {"use": name} | ({"warmup_steps": 3} if name == "EQRM" else {})
    blocks = [
        fixed | {option: VALUES[option][number] for option in ALGORITHMS[name].stack_options} | {"lr": lr}
        for number, lr in enumerate([0.01, 0.02, 0.03, 0.04])
    ]
    return TINY.replace("  ERM: {}\n", "".join(f"  {name}{number}: {each}\n" for number, each in enumerate(blocks)))


def stack_sizes(sweep_plan):
    return [sweep_plan.results.record(run.key).stack_size for run in sweep_plan.runs()]


def assert_as_alone_but_for_rounding(folder, text, *overrides):
    """Returns the sizes of the stacks."""
    stacked = train_sharing(folder, text, *overrides)
    sizes, together = stack_sizes(stacked), Results(stacked.results.root.rename(folder / "stacked"))
    alone, records = train(folder, text, *overrides)
    for key in (record["key"] for record in records):
        ours, theirs = together.record(key), alone.record(key)
        assert (ours.outcome, ours.step, ours.penalty_weight) == (theirs.outcome, theirs.step, theirs.penalty_weight)
        for point, expected in zip(together.history(key), alone.history(key), strict=True):
            assert point.training == pytest.approx(expected.training, rel=2e-4, abs=2e-6)
        if ours.outcome != "diverged" and "DFR" not in text:
            torch.testing.assert_close(weights(together, key), weights(alone, key), rtol=1e-4, atol=2e-6)
    return sizes


@pytest.mark.parametrize("name", STACKED)
def test_every_algorithm_that_stacks_trains_as_it_would_alone(tmp_path_factory, name):
    for text in [case for case in source_only_cases_of(name) if "mnist_cnn" not in case] or [sweep_of(name)]:
        assert assert_as_alone_but_for_rounding(tmp_path_factory.mktemp("s"), text, *SMALL, *SGD, RATES) == [4] * 4


@pytest.mark.parametrize("name", [name for name in STACKED if ALGORITHMS[name].stack_options])
def test_every_option_that_is_declared_may_differ_within_a_stack(tmp_path, name):
    assert assert_as_alone_but_for_rounding(tmp_path, four_that_differ(name), *SMALL, *SGD) == [4] * 4


@pytest.mark.parametrize(
    "settings",
    [
        ("model.dropout=0.5", "model.hidden_dropout=0.2", "l2=0.01", "augment=true", *SGD),
        ("envs_per_step=2", "algorithms={GroupDRO: {eta: 1}}", "lr_schedule=cosine", *SGD),
        ("model.depth=0", "weight_decay={grid_search: [0, 0.1]}", "optimizer={grid_search: [adam, adamw]}"),
        ("average={grid_search: [null, ema]}", "best={grid_search: [null, id_valid/nll]}", *SGD),
        ("stop={metric: id_valid/nll, below: 2.29, every: 1}", "lr={grid_search: [1e-3, 0.1, 0.2, 0.3]}", *SGD),
    ],
)
def test_run_settings_act_as_they_do_alone(tmp_path, settings):
    assert min(assert_as_alone_but_for_rounding(tmp_path, TINY, *SMALL, RATES, *settings)) >= 4


def test_a_run_that_diverges_changes_no_bit_of_the_others(tmp_path_factory):
    plans = [
        train_sharing(tmp_path_factory.mktemp("s"), TINY, *SMALL, f"lr={{grid_search: [{first}, 1e-3, 1e-2, 0.1]}}")
        for first in (1e30, 0.5)
    ]
    assert [plans[0].results.state(run.key) for run in plans[0].runs()] == ["diverged", *["step_limit"] * 3]
    for run in plans[0].runs()[1:]:
        assert everything(plans[0].results, run.key) == everything(plans[1].results, run.key)


@pytest.mark.parametrize("name", ["Fishr", "SelfReg", "GroupDRO"])
def test_an_interrupted_stack_ends_with_the_same_bits(tmp_path_factory, name):
    """Also when some of its runs have finished, and one has lost its checkpoint."""
    text, folder = sweep_of(name), tmp_path_factory.mktemp("pieces")
    rule = "stop={grid_search: [null, {above: 0.01, every: 2}]}"
    overrides = (*SMALL, RATES, rule, "checkpoint_seconds=0", "model.dropout=0.1")
    whole, results = train_sharing(tmp_path_factory.mktemp("whole"), text, *overrides), sweep_plan_of(folder).results
    attempt(job := first_job(folder, text, *overrides), StopsAfter(results.root, reports=20))
    unfinished = [each.spec.key for each in job.members if not results.record(each.spec.key)]
    assert len(unfinished) == 4
    results.run_file(unfinished[1], RunFile.CHECKPOINT).unlink()
    train_sharing(folder, text, *overrides)
    # And one is left all by itself.
    results.run_file(unfinished[2], RunFile.RECORD).unlink()
    for state in results.root.rglob("state-*"):
        state.unlink()
    train_sharing(folder, text, *overrides)
    assert [bool(results.record(key).resumed_from) for key in unfinished] == [True, False, False, True]
    for run in whole.runs():
        assert everything(results, run.key) == everything(whole.results, run.key)


def test_stacks_share_a_warm_up_and_continue_to_the_same_bits(tmp_path_factory):
    text = sweep_of("IRMv1", {"warmup_steps": 4, "penalty_weight": {"grid_search": [1, 10]}})
    first = train_sharing(folder := tmp_path_factory.mktemp("longer"), text, *SMALL, RATES, "max_steps=6")
    assert (stack_sizes(first), sorted(reused_steps(first))) == ([4] * 8, [0] * 4 + [4] * 4)
    longer, fresh = (train_sharing(each, text, *SMALL, RATES) for each in (folder, tmp_path_factory.mktemp("fresh")))
    assert reused_steps(longer) == [6] * 8
    for run in longer.runs():
        assert everything(longer.results, run.key) == everything(fresh.results, run.key)


@pytest.mark.parametrize(
    ("changes", "sizes"),
    [
        ([], [4]),
        (["seeds=[0, 1]"], [4, 4]),
        ([f"lr={{grid_search: {np.geomspace(1e-4, 1, 33).tolist()}}}"], [16, 17]),
        ([f"lr={{grid_search: {np.geomspace(1e-4, 1, 9).tolist()}}}", "stack_size=5"], [4, 5]),
        (["lr={grid_search: [0.1, 0.2, 0.3]}"], [1] * 3),
        *(
            ([change], [1] * 4)
            for change in (
                *("stack_size=1", "sam=0.1", "head_only_steps=2", "precision=bfloat16", "model.width=2000"),
                *("model={use: mnist_cnn, width: 8}", "algorithms={Fish: {}}", "algorithms={RSC: {}}"),
            )
        ),
        (["lr=0.1", "batch_size={grid_search: [4, 5, 6, 7]}"], [1] * 4),
        (["lr=0.1", "algorithms={Mixup: {alpha: {grid_search: [1, 2, 3, 4]}}}"], [1] * 4),
        (["lr=0.1", "algorithms={IRMv1: {penalty_weight: {grid_search: [1, 2, 3, 4]}}}"], [4]),
        (["lr=0.1", "algorithms={IRMv1: {warmup_steps: 5, penalty_weight: {grid_search: [1, 2, 3, 4]}}}"], [1] * 4),
    ],
)
def test_which_runs_are_stacked(tmp_path, changes, sizes):
    assert [len(job.members) for job in planned_jobs(tmp_path, TINY, RATES, "stack_size=32", *changes)] == sizes


@pytest.mark.parametrize(
    ("declared", "loss", "size"),
    [
        ("", "step.risks.mean() + self.weight * step.risks.max()", 0),
        ("stack_options = {'weight'}", "step.risks.mean() + self.weight * step.risks.max()", 4),
        ("stack_options = {'weight'}", "step.risks.mean() * (self.weight if step.risks.max() > 1 else 1)", 0),
    ],
)
def test_a_user_s_algorithm_stacks_if_it_says_so_and_can(tmp_path, caplog, declared, loss, size):
    own = own_algorithm(tmp_path, f"weight: float = 1\n{declared}\ndef loss(self, step): return Loss({loss})")
    text = own.replace("  ERM: {}\n", "").replace("own.py:Own", "own.py:Own, weight: {grid_search: [1, 2, 3, 4]}")
    assert assert_as_alone_but_for_rounding(tmp_path, text, *SMALL, *SGD) == [size] * 4
    assert ("4 runs could not train together" in caplog.text) == bool(declared and not size)
