"""Schedules, parameter groups, clipping, SAM and augmentation, against torch's own or a plain loop."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reference import THREE_ENVIRONMENTS, changes_by_both, distance, setup_of, sweep_of
from support import TINY, plan, train, weights
from torch.nn.functional import cross_entropy
from torch.optim import lr_scheduler

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.inputs import Augmentation
from shiftsweep.datasets.loading.augment import apply_augmentation, draw_augmentation
from shiftsweep.trainables.settings import Settings
from shiftsweep.trainables.training.optimizers import schedule_factor


def torch_rates(make_scheduler, steps):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    scheduler = make_scheduler(optimizer)
    for _ in range(steps):
        yield optimizer.param_groups[0]["lr"]
        optimizer.step()
        scheduler.step()


@given(st.integers(1, 5), st.integers(1, 20), st.sampled_from([0, 0.1]))
def test_schedules_are_torch_s(warmup, steps, final):
    def ours(**schedule):
        settings = Settings(max_steps=warmup + steps, lr_schedule=schedule | {"warmup_steps": warmup})
        rates = [schedule_factor(settings, step) for step in range(1, settings.max_steps + 1)]
        assert rates[:warmup] == pytest.approx(np.linspace(1 / warmup, 1, warmup))
        return pytest.approx(rates[warmup:])

    assert ours() == [1] * steps
    assert ours(use="cosine", final_factor=final) == list(
        torch_rates(lambda o: lr_scheduler.CosineAnnealingLR(o, steps, final), steps)
    )
    assert ours(use="linear", final_factor=final) == list(
        torch_rates(lambda o: lr_scheduler.LinearLR(o, 1, final, steps), steps)
    )
    drops = [warmup + 2, warmup + 5]
    assert ours(use="step", steps=drops, factor=0.5) == list(
        torch_rates(lambda o: lr_scheduler.MultiStepLR(o, [2, 5], 0.5), steps)
    )


@pytest.mark.parametrize("factor", [0.1, 1])
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_the_settings_together_match_a_plain_loop(tmp_path, optimizer, factor):
    def update(reference):
        network, rate = reference.network, 0.01 * min(reference.number / 3, 1)
        body = reference.optimizer("body", network.body.parameters(), betas=(0.5, 0.9))
        head = reference.optimizer("head", network.head.parameters(), betas=(0.5, 0.9))
        body.param_groups[0]["lr"], head.param_groups[0]["lr"] = factor * rate, rate
        network.body.requires_grad_(reference.number > 2).zero_grad()
        head.zero_grad()
        reference.risks().mean().backward()
        assert torch.nn.utils.clip_grad_norm_(network.parameters(), 0.05) > 0.05
        body.step()
        head.step()

    settings = [
        "lr_schedule={warmup_steps: 3}",
        f"backbone_lr_factor={factor}",
        "head_only_steps=2",
        "clip_grad_norm=0.05",
    ]
    setup = setup_of(tmp_path, TINY, *settings, "betas=[0.5, 0.9]", "weight_decay=0.1", f"optimizer={optimizer}")
    assert distance(*changes_by_both(setup, update)) < 2e-3


def test_sam_moves_an_algorithm_s_state_and_batch_norm_s_statistics_once_a_step(tmp_path):
    def update(reference):
        inputs, labels = map(torch.cat, zip(*reference.batches, strict=True))
        before = reference.state.get("q", 1)

        def group_dro(network):
            risks = cross_entropy(network(inputs)[0], labels, reduction="none").view(3, -1).mean(1)
            q = before * risks.detach().exp()
            return q / q.sum(), (q / q.sum()) @ risks

        uphill = copy.deepcopy(reference.network)
        torch.manual_seed(seed := torch.initial_seed())
        reference.state["q"], loss = group_dro(reference.network)
        grads = torch.autograd.grad(loss, list(reference.network.parameters()))
        norm = torch.cat([grad.flatten() for grad in grads]).norm()
        for weight, grad in zip(uphill.parameters(), grads, strict=True):
            weight.data += 0.5 * grad / norm
        torch.manual_seed(seed)
        grads = torch.autograd.grad(group_dro(uphill)[1], list(uphill.parameters()))
        for weight, grad in zip(reference.network.parameters(), grads, strict=True):
            weight.grad = grad
        reference.optimizer().step()

    (tmp_path / "net.py").write_text(
        "import torch\nfrom torch import nn\nfrom shiftsweep.trainables.models import *\nclass Net(Model):\n"
        "  def build(self, shape, classes):\n"
        "    body = nn.Sequential(nn.Flatten(), nn.LazyLinear(8), nn.BatchNorm1d(8), nn.Dropout(0.3))\n"
        "    body(torch.zeros(2, *shape))\n    return Network(body, nn.Linear(8, classes))\n"
    )
    setup = setup_of(
        tmp_path, sweep_of("GroupDRO", "{eta: 1}"), *THREE_ENVIRONMENTS, "model=net.py:Net", "sam=0.5", "optimizer=sgd"
    )
    assert distance(*changes_by_both(setup, update)) < 2e-3


def test_head_only_steps_leave_the_body_as_it_was_under_weight_decay(tmp_path):
    settings = ("head_only_steps=20", "optimizer=adamw", "weight_decay=0.5")
    start = setup_of(tmp_path, TINY, *settings).network.state_dict()
    results, [record] = train(tmp_path, TINY, *settings)
    moved = [name for name, value in weights(results, record["key"]).items() if not torch.equal(value, start[name])]
    assert moved == ["head.weight", "head.bias"]


def test_a_setting_that_changes_nothing_keeps_the_key_and_any_other_changes_it(tmp_path):
    def key(*overrides):
        return plan(tmp_path, TINY, *overrides)[0].key

    neutral = ["betas=[0.9, 0.999]", "lr_schedule=constant", "backbone_lr_factor=1", "head_only_steps=0", "sam=0"]
    assert key(*neutral, "augment=false", "clip_grad_norm=null") == key()
    assert key("augment={flip: true}") == key("augment=true")
    assert key("optimizer=sgd", "betas=[0.5, 0.5]") == key("optimizer=sgd")
    assert key("lr_schedule=cosine", "lr_schedule.warmup_steps=2") == key("lr_schedule={use: cosine, warmup_steps: 2}")
    changes = ["betas=[0.5, 0.9]", "lr_schedule=cosine", "backbone_lr_factor=0.1", "head_only_steps=1", "sam=0.05"]
    changes += ["clip_grad_norm=1", "augment=true", "augment={flip: false}"]
    assert len({key(), *map(key, changes)}) == 1 + len(changes)


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("lr_schedule=cosin", "did you mean 'cosine'"),
        ("lr_schedule=step", "needs `steps`"),
        ("lr_schedule={use: cosine, steps: [5]}", "a cosine schedule has no `steps`"),
        ("lr_schedule={use: cosine, warmup: 5}", "unknown key 'warmup'"),
        ("augment=flip", "expected true, false, or options"),
        ("augment={flips: false}", "did you mean 'flip'"),
        ("betas=[0.9, 1]", "less than 1"),
        ("algorithms.ERM.search_space=true", "no options of its own"),
    ],
)
def test_a_mistaken_setting_is_named(tmp_path, override, expected):
    with pytest.raises(InputError, match=expected):
        plan(tmp_path, TINY, override)


def test_a_given_option_is_not_drawn_from_the_search_space(tmp_path):
    runs = plan(tmp_path, sweep_of("IRMv1", "{search_space: true, warmup_steps: 7}"), "num_samples=3")
    assert [(list(run.setting), run.spec.algorithm.warmup_steps) for run in runs] == [(["penalty_weight"], 7)] * 3


@pytest.mark.parametrize("only", [None, "crop", "flip", "jitter", "hue", "grey"])
def test_each_part_of_the_augmentation_can_be_turned_off(only):
    off = {"crop": 1, "flip": False, "jitter": 0, "hue": 0, "grey": 0}
    options = Augmentation(**{name: value for name, value in off.items() if name != only})
    images = torch.rand(50, 3, 20, 24)
    augmented = apply_augmentation(images, draw_augmentation(np.random.default_rng(0), 50, 20, 24, options))
    assert torch.allclose(augmented, images, atol=1e-4) == (only is None)
