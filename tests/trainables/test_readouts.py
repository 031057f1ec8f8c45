"""Runs that differ only in their step rule, average or curves train their steps once, and end as each would alone."""

import pytest
from reference import THREE_ENVIRONMENTS
from shared_steps import assert_as_alone, first_job, reused_steps, train_sharing
from support import TINY, StopsAfter, own_algorithm, sweep_plan_of

from shiftsweep.sweeps.execution.in_process import InProcess
from shiftsweep.sweeps.execution.scheduling import run_reported
from shiftsweep.sweeps.planning.jobs import JobFactory
from shiftsweep.sweeps.process.interrupts import StopRequest
from shiftsweep.trainables.store.layout import RunFile
from shiftsweep.trainables.store.writer import Writer
from shiftsweep.trainables.training.trainer import RunTrainer
from shiftsweep.trainables.trial.attempt import attempt

SMALL = (*THREE_ENVIRONMENTS, "eval_sample=8", "max_steps=14")
WAYS = [
    "best: id_valid/ece, eval_every: 2",
    "eval_every: 3",
    "stop: {above: 0.2, every: 2, record_at: [0.1, 0.15]}",
    "stop: {metric: ood_test/nll, below: 0.01}",
    "average: ema, best: id_valid/acc, eval_every: 4",
    "average: {use: sma, start_step: 3}",
    "average: {use: swad, every: 2, n_converge: 2, n_tolerance: 1, tolerance_ratio: 1e-4}",
    "eval_whole: true, eval_every: 7",
]


def watched(algorithm="use: ERM", ways=WAYS):
    blocks = [f"  Way{number}: {{{algorithm}, {way}}}\n" for number, way in enumerate(ways)]
    return TINY.replace("  ERM: {}\n", "".join(blocks))


@pytest.fixture
def updates(monkeypatch):
    steps, update = [], RunTrainer.update
    monkeypatch.setattr(
        RunTrainer,
        "update",
        lambda trainer, is_scored: steps.append(trainer.checkpointed.step) or update(trainer, is_scored),
    )
    return steps


@pytest.mark.parametrize(
    ("algorithm", "setting"),
    [
        ("use: ERM", "lr=0.3"),
        ("use: GroupDRO", "model.dropout=0.5"),
        ("use: DANN, discriminator_width: 8", "sam=0.05"),
        ("use: JTT, first_share: 0.25", "lr=0.01"),
        ("use: DFR, subsamples: 1", "max_steps=5"),
        ("use: ERM", "model={use: timm, name: test_resnet, pretrained: false}"),
    ],
)
def test_one_trajectory_serves_every_rule_and_average(tmp_path, updates, algorithm, setting):
    ways = [way.replace("average: ema", "average: {use: ema, bn_batches: 2}") for way in WAYS]
    text = watched(algorithm, ways[:5] if "DFR" in algorithm or "timm" in setting else ways)
    together = train_sharing(tmp_path, text, *SMALL, setting)
    assert updates == list(range(together.runs()[0].spec.settings.max_steps))
    assert_as_alone(together, text, *SMALL, setting)


def test_runs_that_are_scored_with_and_without_augmentation_share_their_steps(tmp_path, updates):
    text = watched("use: ERM, augment: true", ["eval_augment: true", WAYS[0], "eval_augment: true, eval_every: 3"])
    together = train_sharing(tmp_path, text, *SMALL)
    assert updates == list(range(14))
    assert_as_alone(together, text, *SMALL)


def test_a_run_that_diverges_does_so_for_all_who_watch(tmp_path):
    together = train_sharing(tmp_path, watched(), *SMALL, "lr=1e30")
    assert {together.results.state(run.key) for run in together.runs()} == {"diverged"}


@pytest.mark.parametrize("reports", [9, 14, 23])
def test_interruptions_at_any_report_change_no_bit_and_repeat_no_step(tmp_path, updates, reports):
    overrides = (*SMALL, "checkpoint_seconds=0")
    while (sweep_plan := sweep_plan_of(tmp_path, watched(), *overrides)).has_work():
        attempt(first_job(tmp_path, watched(), *overrides), StopsAfter(sweep_plan.results.root, reports + len(updates)))
    assert updates == list(range(14))
    assert_as_alone(sweep_plan, watched(), *overrides)


def test_a_run_whose_checkpoint_is_lost_trains_its_own_steps(tmp_path):
    text, overrides = watched(ways=WAYS[:2]), (*SMALL, "checkpoint_seconds=0")
    job, results = first_job(tmp_path, text, *overrides), sweep_plan_of(tmp_path, text, *overrides).results
    attempt(job, StopsAfter(results.root, reports=12))
    results.run_file(job.spec.key, RunFile.CHECKPOINT).unlink()
    together = train_sharing(tmp_path, text, *overrides)
    assert [bool(results.record(run.key).resumed_from) for run in together.runs()] == [False, True]
    assert_as_alone(together, text, *overrides)


def test_it_combines_with_a_shared_warm_up_and_with_more_steps(tmp_path, updates):
    text = watched("use: IRMv1, warmup_steps: 8, penalty_weight: {grid_search: [1, 10]}", [WAYS[0], WAYS[5]])
    assert reused_steps(train_sharing(tmp_path, text, *SMALL)) == [0, 8, 0, 8]
    longer = train_sharing(tmp_path, text, *SMALL, "max_steps=16")
    assert len(updates) == 8 + 2 * 6 + 2 * 2
    assert_as_alone(longer, text, *SMALL, "max_steps=16")


def test_a_rule_that_fails_fails_no_other_run(tmp_path):
    (tmp_path / "cost.py").write_text("def cost(probabilities, labels):\n    return None\n")
    text = watched(ways=["best: id_valid/cost", WAYS[0]]) + "metrics: {cost: {use: cost.py:cost, better: lower}}\n"
    sweep_plan, stop = sweep_plan_of(tmp_path, text, *SMALL, "resources.gpu=0", prepare=True), StopRequest()
    with InProcess(sweep_plan.results, stop) as executor:
        run_reported(sweep_plan, JobFactory(sweep_plan.data, sweep_plan.results), executor, stop, lambda starts: None)
    assert [sweep_plan.results.state(run.key) for run in sweep_plan.runs()] == ["failed", "step_limit"]
    assert "cannot choose a step" in executor.errors()[sweep_plan.runs()[0].key]


@pytest.mark.parametrize(
    "forward", ["inputs", "torch.dropout(inputs, 0.5, train=True)", "inputs - self.mean.lerp_(inputs.mean(), 0.1)"]
)
def test_a_user_s_network_is_shared_even_if_scoring_changes_it_or_draws(tmp_path, forward):
    (tmp_path / "net.py").write_text(f"""
import torch
from torch import nn
from shiftsweep.trainables.models import Model, Network

class Body(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(()))

    def forward(self, inputs):
        return ({forward}).flatten(1)

class Net(Model):
    def build(self, shape, classes):
        return Network(Body(), nn.Linear(shape[0] * shape[1] * shape[2], classes))
""")
    text, overrides = watched(ways=WAYS[:2]), (*SMALL, "model=net.py:Net")
    sweep_plan = train_sharing(tmp_path, text, *overrides)
    assert sweep_plan.results.record(sweep_plan.runs()[0].key).companions == 1
    assert_as_alone(sweep_plan, text, *overrides)


def test_a_user_s_algorithm_is_shared(tmp_path):
    own_algorithm(tmp_path, "def loss(self, step): return Loss(step.risks.max() + torch.rand(()) * step.risks.min())")
    text = watched("use: own.py:Own", WAYS[:3])
    together = train_sharing(tmp_path, text, *SMALL)
    assert together.results.record(together.runs()[0].key).companions == 2
    assert_as_alone(together, text, *SMALL)


@pytest.mark.parametrize(
    "change", ["lr: 0.02", "valid_fraction: 0.3", "oracle_fraction: 0.2", "batch_size: 9", "resources: {cpu: 2}"]
)
def test_any_other_difference_keeps_runs_apart(tmp_path, change):
    assert not first_job(tmp_path, watched(ways=[WAYS[1], f"{WAYS[0]}, {change}"])).companions


def test_a_run_that_another_launch_has_is_left_to_it(tmp_path):
    job, results = first_job(tmp_path, watched(ways=WAYS[:2]), *SMALL), sweep_plan_of(tmp_path).results
    (other := Writer(results.root)).claim(job.metadata())
    assert attempt(job, Writer(results.root)) is None
    assert [results.state(each.spec.key) for each in job.members] == ["running", "step_limit"]
    other.release_all()
