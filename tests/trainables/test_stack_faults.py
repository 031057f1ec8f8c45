"""What could make a stacked run differ from the same run alone by more than rounding, or hold up its launch."""

import errno
import os
import warnings

import pytest
from shared_steps import everything, first_job, reused_steps, train_sharing
from support import TINY, own_algorithm, sweep_plan_of
from test_stacks import RATES, SGD, SMALL, assert_as_alone_but_for_rounding, four_that_differ, stack_sizes

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.sweeps.execution.in_process import InProcess
from shiftsweep.sweeps.execution.scheduling import run_reported
from shiftsweep.sweeps.planning.data_sources import DataSources
from shiftsweep.sweeps.planning.jobs import JobFactory
from shiftsweep.sweeps.process.driver_guard import SHOWN_AFTER_SECONDS
from shiftsweep.sweeps.process.interrupts import StopRequest
from shiftsweep.trainables.algorithms import VREx
from shiftsweep.trainables.store import writer
from shiftsweep.trainables.store.layout import RunFile
from shiftsweep.trainables.store.writer import Writer
from shiftsweep.trainables.training import comparison
from shiftsweep.trainables.training.stack import Stack
from shiftsweep.trainables.trial import reporter
from shiftsweep.trainables.trial.attempt import attempt

LOSS = "def loss(self, step): return Loss(step.risks.mean() + {})\n"
SQUARES = "self.size * sum(each.square().sum() for each in {})"
TEACHER = """
def build_modules(self, shapes): return {"teacher": frozen_copy(shapes.network.head)}
def loss(self, step):
    teacher = step.modules["teacher"]
    with torch.no_grad():
        teacher.weight.lerp_(step.trainer.network.head.weight, 0.5)
    return Loss(step.risks.mean() + self.size * (teacher(step.features) - step.logits).square().mean())
"""
# By name: a class's body, and the size of the stack in which its runs end.
OWN = {
    "the trainer's parameters": (LOSS.format(SQUARES.format("step.trainer.parameters")), 0),
    "the trainer's rates": (LOSS.format("step.trainer.learning_rates()[0] * step.logits.square().sum()"), 0),
    "the trainer's log": (LOSS.format("(step.trainer.log(seen=step.risks.max()) or 0)"), 0),
    "the head's weights": (LOSS.format(SQUARES.format("step.trainer.network.head.parameters()")), 4),
    "requires_grad": (LOSS.format(SQUARES.format("step.trainer.network.head.parameters() if each.requires_grad")), 0),
    "weights changed in place": (
        "def loss(self, step):\n    with torch.no_grad(): step.trainer.network.head.bias.mul_(0.5)\n"
        "    return Loss(step.risks.mean())",
        0,
    ),
    "a moving teacher": (TEACHER, 0),
    "a module built from the option": (
        "def build_modules(self, shapes): return {'bend': torch.nn.Softplus(self.size)}\n"
        + LOSS.format("step.modules['bend'](step.logits).mean()"),
        0,
    ),
    "a batch made from the option": (
        "def transform_batch(self, batch, random): return batch.replace(inputs=batch.inputs * self.size)",
        0,
    ),
    "a private attribute": (
        "_half: float = 0\ndef model_post_init(self, context): self._half = self.size / 2\n"
        + LOSS.format("self._half * step.risks.max()"),
        0,
    ),
    "a cached property": (
        "@cached_property\ndef half(self): return self.size / 2\ndef lr_at(self, step, lr): return lr * self.half\n"
        + LOSS.format("self.half * step.risks.max()"),
        0,
    ),
    "a negative power": (LOSS.format("2 ** -self.size * step.risks.max()"), 4),
    "random rates": (
        "def lr_at(self, step, lr): return lr * float(torch.rand(()))\n"
        + LOSS.format("torch.rand(()) * step.risks[0]"),
        4,
    ),
    "a slow operator": (LOSS.format("step.logits.clone().scatter_(1, step.labels[:, None], 0).square().mean()"), 4),
}


def own_sweep(folder, body, options="size: int = 1", values=(1, 2, 3, 4), declared="{'size'}"):
    imports = "from functools import cached_property"
    text = own_algorithm(folder, f"{options}\nstack_options = {declared}\n{body}", before=imports).split("  ERM")[0]
    return text + "".join(
        f"  Own{number}: {{use: own.py:Own, size: {size}, lr: {number + 1}e-2}}\n" for number, size in enumerate(values)
    )


@pytest.mark.parametrize("name", OWN)
def test_a_user_s_algorithm_is_stacked_only_where_that_changes_nothing(tmp_path, name):
    body, size = OWN[name]
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        assert assert_as_alone_but_for_rounding(tmp_path, own_sweep(tmp_path, body), *SMALL, *SGD) == [size] * 4
    assert not [each.message for each in seen if "batching rule" in str(each.message)]


def test_an_edit_to_a_built_in_algorithm_is_compared_too(tmp_path, monkeypatch, caplog):
    def penalty(self, step):
        return step.risks.var() * (1 + isinstance(self.penalty_weight, float))

    monkeypatch.setattr(VREx, "penalty", penalty)
    assert assert_as_alone_but_for_rounding(tmp_path, four_that_differ("V-REx"), *SMALL, *SGD) == [0] * 4
    assert "is not what it is alone" in caplog.text


@pytest.mark.parametrize("name", ["Fishr", "SelfReg", "Mixup"])
def test_a_comparison_changes_no_bit(tmp_path_factory, monkeypatch, name):
    text, settings = four_that_differ(name), (*SMALL, "model.dropout=0.1")
    # Without any tolerance, rounding is enough to make it nudge the weights.
    monkeypatch.setattr(comparison, "_tolerance", lambda expected: 0 if expected.numel() > 1000 else 1e-3)
    compared = train_sharing(tmp_path_factory.mktemp("compared"), text, *settings)
    monkeypatch.setattr(Stack, "_compare", lambda *arguments: None)
    trusted = train_sharing(tmp_path_factory.mktemp("trusted"), text, *settings)
    for run in compared.runs():
        assert everything(compared.results, run.key) == everything(trusted.results, run.key)


def test_a_gap_that_rounding_can_open_keeps_the_stack(tmp_path):
    """The last digits of the logits decide the factor, as they do for a ReLU whose input is all but 0."""
    body = LOSS.format("((step.logits.detach() * 1e6).sin() * step.logits).mean()")
    assert stack_sizes(train_sharing(tmp_path, own_sweep(tmp_path, body), *SMALL, *SGD)) == [4] * 4


def test_a_declared_option_that_is_no_number_keeps_runs_apart(tmp_path):
    body, values = LOSS.format("sum(self.size) * step.risks.max()"), [[1], [2], [3], [4]]
    assert not first_job(tmp_path, own_sweep(tmp_path, body, "size: list[int] = []", values), *SMALL).companions


@pytest.mark.parametrize(
    ("declared", "message"), [("{'sise'}", "'sise', which is not one of its options"), ("'size'", "must be a set")]
)
def test_a_wrong_declaration_is_refused(tmp_path, declared, message):
    with pytest.raises(InputError, match=message):
        first_job(tmp_path, own_sweep(tmp_path, "", declared=declared))


def test_a_run_continues_no_state_that_was_rounded_in_another_way(tmp_path_factory):
    train_sharing(folder := tmp_path_factory.mktemp("longer"), TINY, *SMALL, RATES, "max_steps=6")
    longer, fresh = (
        train_sharing(each, TINY, *SMALL, RATES, "stack_size=1") for each in (folder, tmp_path_factory.mktemp("fresh"))
    )
    for run in longer.runs():
        assert everything(longer.results, run.key) == everything(fresh.results, run.key)
    assert reused_steps(longer) == [0] * 4


def test_the_data_of_finished_runs_is_not_prepared_again(tmp_path, monkeypatch):
    text = TINY.replace(
        "  RotatedDigits: {}\n", "  RotatedDigits: {}\n  Other: {use: RotatedDigits, angles: [0, 30]}\n"
    )
    train_sharing(tmp_path, text, RATES, "max_steps=1", "stack_size=32")
    opened, entry = set(), DataSources.entry
    monkeypatch.setattr(DataSources, "entry", lambda self, dataset: opened.add(repr(dataset)) or entry(self, dataset))
    sweep_plan = train_sharing(tmp_path, text.replace("[0, 30]", "[0, 45]"), RATES, "max_steps=1", "stack_size=32")
    assert opened == {repr(sweep_plan.runs()[-1].spec.dataset)}


@pytest.mark.parametrize("file", [RunFile.CHECKPOINT, RunFile.PROGRESS])
def test_a_full_disk_ends_the_launch_and_changes_no_bit(tmp_path_factory, monkeypatch, file):
    overrides, folder = (*SMALL, RATES, "checkpoint_seconds=0", "resources.gpu=0"), tmp_path_factory.mktemp("full")
    whole = train_sharing(tmp_path_factory.mktemp("whole"), TINY, *overrides)
    sweep_plan, stop, write = (
        sweep_plan_of(folder, TINY, *overrides, prepare=True),
        StopRequest(),
        writer.write_atomically,
    )
    results, third = sweep_plan.results, sweep_plan.runs()[2].key
    # A launch that was killed left it marked as running.
    (killed := Writer(results.root)).claim(first_job(folder, TINY, *overrides).members[2].metadata())
    killed._unlock(third)

    def write_unless_full(path, *arguments, **options):
        if path == results.run_file(third, file):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, *arguments, **options)

    with monkeypatch.context() as patched, InProcess(results, stop) as executor:
        patched.setattr(writer, "write_atomically", write_unless_full)
        patched.setattr("time.sleep", lambda seconds: pytest.fail("it waits for itself"))
        run_reported(sweep_plan, JobFactory(sweep_plan.data, results), executor, stop, lambda starts: None)
        assert third in executor.errors()
        assert not executor.writer.active()
    train_sharing(folder, TINY, *overrides)
    for run in whole.runs():
        assert everything(results, run.key) == everything(whole.results, run.key)


def test_no_run_of_a_large_trial_is_silent_long_enough_to_seem_stalled(monkeypatch):
    class Heard:
        at = 0

        def heartbeat(self, state):
            self.at = now

    now, runs = 0, [Heard() for _ in range(128)]
    monkeypatch.setattr(reporter.time, "monotonic", lambda: now)
    reporters = reporter.Reporters(checkpoint_seconds=60)
    for run in runs:
        reporters.add(run, None)
    for now in range(60):
        reporters.heartbeat()
        assert now - min(run.at for run in runs) < SHOWN_AFTER_SECONDS / 2


def test_a_run_that_has_ended_holds_no_gradient_of_the_stack(tmp_path, monkeypatch):
    networks, job = [], first_job(tmp_path, TINY, *SMALL, RATES)
    set_up = type(job).set_up
    monkeypatch.setattr(type(job), "set_up", lambda *a, **o: networks.append((s := set_up(*a, **o)).network) or s)
    assert attempt(job, Writer(tmp_path / "results")) is None
    assert [weight.grad for network in networks for weight in network.parameters()] == [None] * 24
