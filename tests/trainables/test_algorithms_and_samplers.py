"""How the algorithms meet the samplers, `envs_per_step`, `l2`, short runs and networks without pretrained weights."""

import numpy as np
import pytest
import torch
from annotated import annotated_sweep, spurious
from reference import THREE_ENVIRONMENTS, setup_of, sweep_of
from support import jobs_of, own_algorithm, plan

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.trainables.algorithms import ALGORITHMS
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.training.trainer import RunTrainer

NEED_MIXED_CLASSES = ["CORAL", "MMD", "DANN", "MTL", "ARM"]
WITHOUT_PIXELS = [name for name in ALGORITHMS if name != "FixMatch"]
OPTIONS = {"MIRO": "{random_start: true}", "ARM": "{context_width: 2}", "JTT": "{first_share: 0.05}"}


def with_groups(folder, name):
    """Three environments of unequal sizes, whose examples are images of 2×2."""
    columns = spurious((200, 60, 30))
    columns |= {"inputs": columns["inputs"].reshape(-1, 1, 2, 2), "environments": np.resize([*"aabc"], 290)}
    options = "{warmup_steps: 1}" if "warmup_steps" in ALGORITHMS[name].model_fields and name != "MIRO" else "{}"
    return annotated_sweep(folder, **columns).replace("ERM: {}", f"{name}: {OPTIONS.get(name, options)}")


def trained(setup, steps):
    with running(setup.network, torch.device("cpu"), "float32", setup.chunk, 1) as engine:
        trainer = RunTrainer(setup, engine)
        assert all(trainer.update()["loss"].isfinite() for _ in range(steps))
    return trainer


@pytest.mark.parametrize("name", WITHOUT_PIXELS)
def test_every_algorithm_trains_on_groups_drawn_environments_and_full_batches_or_says_why_not(tmp_path, name):
    for settings, refusal in [
        (["sampler=group_balanced"], name in NEED_MIXED_CLASSES and "parts of one class"),
        (["sampler=class_balanced", "envs_per_step=2"], name == "IRMGame" and "every training environment"),
        (["sampler=per_environment", "batch_size=full"], False),
    ]:
        if refusal:
            with pytest.raises(InputError, match=refusal):
                plan(tmp_path, with_groups(tmp_path, name), *settings)
        else:
            trainer = trained(setup_of(tmp_path, with_groups(tmp_path, name), *settings), 3)
            assert all(weight.isfinite().all() for weight in trainer.parameters)


BATCH_NORM_MODEL = """
from torch import nn
from shiftsweep.trainables.models import Model, Network

class Normed(Model):
    frozen_statistics: bool = False

    def build(self, shape, classes):
        body = nn.Sequential(nn.Flatten(), nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU())
        return Network(body, nn.Linear(8, classes), self.frozen_statistics)
"""


@pytest.mark.parametrize("name", [name for name in WITHOUT_PIXELS if name not in NEED_MIXED_CLASSES])
def test_no_group_passes_through_live_batch_norm_alone(tmp_path, name):
    """Batch norm would subtract the mean of its one class, and such a run scores at chance."""
    (tmp_path / "normed.py").write_text(BATCH_NORM_MODEL)
    text = with_groups(tmp_path, name).replace("IRMGame: {}", "IRMGame: {form: V}")
    models = "model={use: normed.py:Normed, frozen_statistics: {grid_search: [false, true]}}"
    if name in ("ANDMask", "Fish", "IRMGame", "MLDG"):
        with pytest.raises(InputError, match="one group at a time"):
            jobs_of(tmp_path, text, "sampler=group_balanced", models)
        assert jobs_of(tmp_path, text, "sampler=per_environment", models)
        models = models.replace("false, ", "")
    assert jobs_of(tmp_path, text, "sampler=group_balanced", models)


def test_irm_game_refuses_a_batch_too_small_for_every_group(tmp_path):
    with pytest.raises(InputError, match="all 4 groups at each step"):
        jobs_of(tmp_path, with_groups(tmp_path, "IRMGame"), "sampler=group_balanced", "batch_size=1")


def test_what_is_remembered_follows_its_environment_when_a_batch_is_reordered(tmp_path):
    body = """
        def transform_batch(self, batch, random):
            return batch.select(*random.permutation(3))

        def loss(self, step):
            step.remember("sum", step.recall("sum") + torch.tensor([each.number for each in step.environments]))
            return super().loss(step)
    """
    text = own_algorithm(tmp_path, body).replace("  ERM: {}\n", "")
    assert trained(setup_of(tmp_path, text, *THREE_ENVIRONMENTS), 5).state["sum"].tolist() == [0, 5, 10]


@pytest.mark.parametrize(
    ("name", "options", "on_body", "on_head"),
    [
        ("ERM", "{}", 1, 1),
        ("ANDMask", "{agreement: 0}", 1, 1),
        ("DANN", "{}", 1, 1),
        ("MLDG", "{meta_test_weight: 0.5, trial_step: sgd}", 1.5, 1.5),
        ("Fish", "{meta_lr: 0.25}", 0.75, 0.75),
        ("SagNet", "{}", 2, 1),
    ],
)
def test_l2_counts_as_often_as_a_step_counts_a_loss(tmp_path, name, options, on_body, on_head):
    settings = (*THREE_ENVIRONMENTS, "optimizer=sgd", "momentum=0", "lr=1e-3")
    plain, shrunk = (
        trained(setup_of(tmp_path, sweep_of(name, options), *settings, f"l2={l2}"), 1).network for l2 in (0, 1)
    )
    for part, count in [("body.1.weight", on_body), ("head.weight", on_head)]:
        ratio = shrunk.get_parameter(part).norm() / plain.get_parameter(part).norm()
        assert (1 - ratio.item()) / 2e-3 == pytest.approx(count, rel=0.01)


@pytest.mark.parametrize(("name", "at_1000", "domainbed"), [("Fishr", 300, 1500), ("EQRM", 500, 2500)])
def test_a_default_warm_up_shrinks_with_a_short_run_and_a_stated_one_does_not(tmp_path, name, at_1000, domainbed):
    def spec(options, steps):
        return plan(tmp_path, sweep_of(name, options), f"max_steps={steps}")[0].spec

    stated = f"{{warmup_steps: {domainbed}}}"
    assert [spec("{}", steps).algorithm.warmup_steps for steps in (1, 1000, 15000)] == [0, at_1000, domainbed]
    assert spec("{}", 5001).key == spec(stated, 5001).key
    assert spec(stated, 1000).algorithm.warmup_steps == domainbed


def test_miro_refuses_random_weights_unless_it_is_told_to_accept_them(tmp_path):
    with pytest.raises(InputError, match=r"starts from random ones.*`random_start: true`"):
        jobs_of(tmp_path, sweep_of("MIRO"))
    _, [job] = jobs_of(tmp_path, sweep_of("MIRO", "{random_start: true}"))
    assert job.spec.key == plan(tmp_path, sweep_of("MIRO"))[0].key
