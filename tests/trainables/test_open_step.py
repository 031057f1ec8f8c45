"""A user's own method with each hook, against a plain loop, and what is refused before it trains."""

import pytest
import torch
from reference import THREE_ENVIRONMENTS, changes_by_both, distance, setup_of
from support import StopsAfter, bits, jobs_of, own_algorithm, train
from torch.nn.functional import cross_entropy, one_hot

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.inputs import Augmentation
from shiftsweep.datasets.loading.augment import apply_augmentation, draw_augmentation
from shiftsweep.sweeps.tracking.run_content import OWN_PREFIXES, curves_of
from shiftsweep.trainables.trial.attempt import attempt

IMPORTS = "import copy\nfrom typing import ClassVar\nfrom torch import nn"


def method(folder, body):
    return own_algorithm(folder, body, before=IMPORTS).replace("  ERM: {}\n", "")


def assert_matches(folder, body, update, *overrides):
    setup = setup_of(folder, method(folder, body), *THREE_ENVIRONMENTS, "optimizer=sgd", *overrides)
    assert distance(*changes_by_both(setup, update)) < 2e-3


def test_a_second_view_soft_targets_and_a_module_with_its_own_rate(tmp_path):
    body = """
        def build_modules(self, shapes):
            return {"projector": nn.Linear(shapes.features, 4)}
        def optimizer_options(self):
            return {"projector": OptimizerOptions(lr_factor=3, weight_decay=0.5)}
        def transform_batch(self, batch, random):
            targets = 0.5 * nn.functional.one_hot(batch.labels, batch.classes) + 0.5 / batch.classes
            return batch.replace(targets=targets, views=[batch.new_view(random, flip=False)])
        def loss(self, step):
            project = step.modules["projector"]
            gaps = [(project(e.features) - project(e.views[0].features)).square().mean() for e in step.environments]
            return Loss(step.risks.mean(), gaps[0] + 2 * gaps[2], 5)
    """

    def update(reference):
        inputs, labels = map(torch.cat, zip(*reference.batches, strict=True))
        view = apply_augmentation(
            inputs, draw_augmentation(reference.random, 24, *inputs.shape[2:], Augmentation(flip=False))
        )
        (logits, features), project = reference.network(inputs), reference.modules["projector"]
        gaps = (project(features) - project(reference.network(view)[1])).square()
        own = reference.optimizer("own", project.parameters(), lr=0.03, weight_decay=0.5)
        own.zero_grad()
        loss = cross_entropy(logits, 0.5 * one_hot(labels, 10) + 0.05) + 5 * (gaps[:8].mean() + 2 * gaps[16:].mean())
        reference.descend(loss, reference.optimizer("network", reference.network.parameters()))
        own.step()

    assert_matches(tmp_path, body, update)


def test_a_penalty_on_each_environment_s_gradient_with_the_whole_graph(tmp_path):
    body = """
        whole_graph: ClassVar[bool] = True
        def loss(self, step):
            weights = list(step.network.parameters())
            grads = [torch.autograd.grad(risk, weights, create_graph=True) for risk in step.risks]
            return Loss(step.risks.mean(), sum((a - b).square().sum() for a, b in zip(*grads[:2])))
    """

    def update(reference):
        risks, weights = reference.risks(), list(reference.network.parameters())
        gap = torch.autograd.grad(risks[0] - risks[1], weights, create_graph=True)
        reference.descend(risks.mean() + sum(part.square().sum() for part in gap))

    assert_matches(tmp_path, body, update)


def test_two_stages_with_a_frozen_teacher_and_intermediate_layers(tmp_path):
    body = """
        needs_layers: ClassVar[bool] = True
        def build_modules(self, shapes):
            assert shapes.layers == [(16,), (16,)]
            return {"teacher": frozen_copy(shapes.network)}
        def lr_at(self, step, lr):
            return lr if step < 3 else 5 * lr
        def train_step(self, trainer, batch):
            if trainer.number < 3:
                super().train_step(trainer, batch)
                return trainer.modules["teacher"].load_state_dict(trainer.network.state_dict())
            taught = trainer.forward(batch, trainer.modules["teacher"]).environments[1].layers[0]
            trainer.backward(batch, lambda step: Loss((step.environments[0].layers[0] - taught).square().sum()))
            trainer.optimizer_step()
    """

    def update(reference):
        network, teacher = reference.network, reference.modules["teacher"]
        if reference.number < 3:
            reference.descend(reference.risks().mean())
            teacher.load_state_dict(network.state_dict())
        else:
            reference.optimizer().param_groups[0]["lr"] = 0.05
            (first, _), (second, _), _ = reference.batches
            reference.descend((network.body[:3](first) - teacher.body[:3](second)).square().sum())

    assert_matches(tmp_path, body, update)


def test_logs_are_curves_and_change_nothing_even_if_one_is_not_finite(tmp_path, tmp_path_factory):
    body = """
        def loss(self, step):
            logs = {"number": step.number, "worst": step.risks.max(), "odd": float("nan")}
            return Loss(step.risks.mean(), logs=logs)
    """
    (results, [own]), (plain, [erm]) = train(tmp_path, method(tmp_path, body)), train(tmp_path_factory.mktemp("erm"))
    assert bits(results, own["key"])["weights"] == bits(plain, erm["key"])["weights"]
    history = results.history(own["key"])
    assert [point.training["algorithm/number"] for point in history] == [5.5, 15.5]
    assert history[0].training.keys() == {"loss", "risk", "algorithm/number", "algorithm/worst"}
    assert {key.split("/")[0] for key, _ in curves_of(history)} <= OWN_PREFIXES


@pytest.mark.parametrize("sam", [0, 1e-6])
def test_a_module_that_makes_the_inputs_learns_whatever_the_chunk(tmp_path, sam):
    body = """
        def build_modules(self, shapes):
            return {"filter": nn.Conv2d(1, 1, 3, padding=1)}
        def train_step(self, trainer, batch):
            super().train_step(trainer, batch.replace(inputs=trainer.modules["filter"](batch.inputs)))
    """

    def update(reference):
        inputs, labels = map(torch.cat, zip(*reference.batches, strict=True))
        reference.descend(cross_entropy(reference.network(reference.modules["filter"](inputs))[0], labels))

    assert_matches(tmp_path, body, update, f"sam={sam}")


def test_under_sam_a_teacher_follows_once_and_an_input_s_gradient_is_of_one_pass(tmp_path):
    body = """
        def build_modules(self, shapes):
            return {"teacher": frozen_copy(shapes.network)}
        def loss(self, step):
            step.modules["teacher"].head.bias.add_(1)
            return super().loss(step)
        def train_step(self, trainer, batch):
            trainer.backward(batch := batch.replace(inputs=batch.inputs.requires_grad_()))
            trainer.modules["teacher"].head.weight.add_(batch.inputs.grad.abs().sum())
    """

    def update(reference):
        inputs, labels = map(torch.cat, zip(*reference.batches, strict=True))
        [slopes] = torch.autograd.grad(cross_entropy(reference.network(inputs.requires_grad_())[0], labels), inputs)
        reference.modules["teacher"].head.bias.add_(1)
        reference.modules["teacher"].head.weight.add_(slopes.abs().sum())

    assert_matches(tmp_path, body, update, "sam=1e-6")


def test_a_module_starts_in_training_mode_and_keeps_its_mode_over_a_resume(tmp_path, tmp_path_factory):
    body = """
        def build_modules(self, shapes):
            return {"first": nn.Linear(shapes.features, 1), "peer": copy.deepcopy(shapes.network)}
        def loss(self, step):
            assert step.modules["peer"].training == (step.number <= 2)
            if step.number == 2:
                step.modules["peer"].eval()
            return super().loss(step)
    """
    sweep_plan, [job] = jobs_of(tmp_path, method(tmp_path, body), "checkpoint_seconds=0")
    for reports in (5, 100):
        assert attempt(job, StopsAfter(sweep_plan.results.root, reports)) is None
    assert sweep_plan.results.record(job.spec.key).resumed_from > 2


def test_names_that_a_user_s_class_has_for_its_own_ends_keep_their_meaning(tmp_path):
    before = """
from shiftsweep.trainables.models import MLP
class Dropped(MLP):
    dropout: float = 0
    version: ClassVar = "1.1"
"""
    text = own_algorithm(tmp_path, "learning_rate: float = 1", before=IMPORTS + before)
    results, records = train(tmp_path, text, "model={use: own.py:Dropped, dropout: {grid_search: [0, 0.5]}}")
    assert [record["spec"]["model"]["options"]["dropout"] for record in records] == [0, 0.5] * 2
    assert all(bits(results, record["key"]) == bits(results, records[0]["key"]) for record in records)


@pytest.mark.filterwarnings("ignore:Field name")
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("def loss(self, step): return Loss(step.network(step.batch.inputs)[0].sum())", "whole_graph"),
        ("def build_modules(self, shapes): return nn.Linear(2, 2)", "must return {name: nn.Module}"),
        ("def build_modules(self, shapes): return {'a': shapes.network.head}", "part of the network itself"),
        ("def optimizer_options(self): return {'critic': OptimizerOptions()}", "names 'critic'"),
        ("def adapt_network(self, shapes): return shapes.network.body", "must return a Network"),
        ("def transform_batch(self, batch, random): return batch.inputs", "must return a Batch"),
        ("def transform_batch(self, batch, random): return batch.replace(inputs=batch.inputs[:3])", "sum(sizes) rows"),
        (
            "def loss(self, step): torch.autograd.grad(step.risks[0], step.trainer.parameters, materialize_grads=True)",
            "whole_graph",
        ),
        ("search_space: int = 3", "hides Algorithm.search_space"),
        ("def loss(self, step): step.trainer.network.body.requires_grad_(False); return super().loss(step)", "only="),
        (
            "_own = []\n"
            "def loss(self, s): self._own[:] = [torch.optim.SGD(s.trainer.parameters)]; return super().loss(s)",
            "keeps an optimizer",
        ),
        (
            "def build_modules(self, shapes): return {'bank': nn.Identity()}\n"
            "def loss(self, step): step.modules.bank.mean = step.risks.detach(); return super().loss(step)",
            "register_buffer",
        ),
        ("def train_step(self, trainer, batch): trainer.optimizer_step()", "must call trainer.backward"),
        ("def loss(self, step): return Loss(step.risks.mean(), logs={'a b': 1})", "only letters"),
        ("def loss(self, step): return Loss(step.risks.mean(), logs={'a': step.risks})", "must be one number"),
        (
            "def train_step(self, trainer, batch):\n    trainer.backward(batch); trainer.state['a'] = np.ones(2)",
            "ndarray",
        ),
    ],
)
def test_a_hook_that_is_misused_is_named_before_any_trial(tmp_path, body, expected):
    with pytest.raises(InputError) as refusal:
        jobs_of(tmp_path, method(tmp_path, body))
    assert expected in str(refusal.value)
