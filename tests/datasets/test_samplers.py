"""Samplers, and drawing some of many environments at each step."""

from collections import Counter

import numpy as np
import pytest
import torch
from annotated import annotated_sweep, spurious
from reference import setup_of
from scipy.stats import chisquare
from support import TINY, StopsAfter, bits, blobs, jobs_of, own_algorithm, plan, train

from shiftsweep.datasets.base import Examples
from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.loading.batches import training_batch
from shiftsweep.datasets.loading.feed import Feed
from shiftsweep.datasets.loading.samplers import Sampler
from shiftsweep.trainables.algorithms import ALGORITHMS, Environment, GroupDRO, Step
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.training.trainer import RunTrainer
from shiftsweep.trainables.trial.attempt import attempt

# Each input is its row number. `big` and `small` lie in different arrays.
ROWS = np.arange(24, dtype=np.float32)[:, None]
LABELS, ATTRIBUTES = np.int64(np.arange(24) % 6 == 0), np.int64(np.arange(24) % 4 == 0)
ENVIRONMENTS = {
    "big": Examples(ROWS, LABELS, np.arange(18), all_attributes=ATTRIBUTES),
    "small": Examples(ROWS.copy(), LABELS, np.arange(18, 24), all_attributes=ATTRIBUTES),
}
IN_SMALL = np.arange(24) >= 18


@pytest.mark.parametrize(
    ("kind", "cells", "sizes"),
    [
        ("per_environment", IN_SMALL, [12, 12]),
        ("pooled", np.zeros(24), [24]),
        ("class_balanced", 2 * IN_SMALL + LABELS, [12, 12]),
        ("group_balanced", 2 * LABELS + ATTRIBUTES, [6, 6, 6, 6]),
    ],
)
def test_cells_are_equally_likely_and_so_are_the_examples_in_one(kind, cells, sizes):
    sampler, counts = Sampler(ENVIRONMENTS, 12, kind), np.zeros(24)
    for step in range(500):
        batch = training_batch(sampler, None, 0, step, Feed())
        rows = batch.inputs[:, 0].long().numpy()
        assert batch.sizes == sizes
        assert (batch.labels.tolist(), batch.attributes.tolist()) == (LABELS[rows].tolist(), ATTRIBUTES[rows].tolist())
        counts += np.bincount(rows, minlength=24)
    members = Counter(cells.tolist())
    expected = [counts.sum() / len(members) / members[cell] for cell in cells.tolist()]
    assert chisquare(counts, expected).pvalue > 0.001


def test_drawn_environments_are_distinct_and_equally_likely():
    sampler = Sampler({str(row): ENVIRONMENTS["big"].take([row]) for row in range(18)}, 2, envs_per_step=3)
    batches = [training_batch(sampler, None, 0, step, Feed()) for step in range(600)]
    assert all(batch.inputs[::2, 0].tolist() == sorted(set(batch.numbers)) for batch in batches)
    assert chisquare(np.bincount([number for batch in batches for number in batch.numbers])).pvalue > 0.001


def test_default_samplers(tmp_path):
    def samplers(text):
        text += "  GroupDRO: {}\n  CORAL: {}\n  Own: {use: own.py:Own}\n"
        return [run.spec.settings.sampler for run in plan(tmp_path, text)]

    own_algorithm(tmp_path, "def loss(self, step):\n    return Loss(step.risks.max())")
    assert samplers(TINY) == [None] * 4
    data = spurious() | {"environments": np.resize(["a", "b"], 1800)}
    assert samplers(annotated_sweep(tmp_path, **data)) == [None, "group_balanced", "group_balanced", None, None]
    del data["attributes"]
    assert samplers(annotated_sweep(tmp_path, **data)) == [None] * 4
    assert samplers(TINY.replace("RotatedDigits", "Camelyon17")) == ["pooled", None, None, None, None]


def test_stating_a_default_changes_no_key(tmp_path):
    stated = ("sampler=per_environment", "envs_per_step=all"), ("envs_per_step=5",), ("envs_per_step=99",), ()
    assert len({plan(tmp_path, TINY, *overrides)[0].key for overrides in stated}) == 1


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["sampler=group_balanced"], "needs data with groups"),
        (["sampler=class_balanced", "batch_size=full"], "cannot balance the classes"),
        (["sampler=pooled", "algorithms.CORAL={}"], "joins all environments in one"),
        (["envs_per_step=2", "algorithms.IRMGame={}"], "needs every training environment"),
    ],
)
def test_sampling_that_cannot_work_is_refused(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        plan(tmp_path, TINY, *overrides)


def test_groups_can_stand_for_environments(tmp_path):
    text = annotated_sweep(tmp_path, **spurious((200, 40, 40))).replace("ERM: {}", "V-REx: {}")
    with pytest.raises(InputError, match="With `sampler: group_balanced`, the groups take their place"):
        plan(tmp_path, text)
    assert train(tmp_path, text, "sampler=group_balanced")[1][0]["outcome"] == "step_limit"


def many_environments(folder, algorithm="ERM: {}"):
    inputs, labels, _ = blobs(1500)
    text = annotated_sweep(folder, inputs, labels, np.arange(1500) % 100)
    return text.replace("ERM: {}", algorithm).replace("annotated.npz", "annotated.npz, test_envs: [0]")


@pytest.mark.parametrize("name", sorted(ALGORITHMS.keys() - {"IRMGame", "ARM", "FixMatch"}))
def test_every_algorithm_steps_on_drawn_environments(tmp_path, name):
    options = "{random_start: true}" if name == "MIRO" else "{}"
    setup = setup_of(tmp_path, many_environments(tmp_path, f"{name}: {options}"))
    assert (setup.sampler.parts_per_step, len(setup.sampler.pools)) == (8, 99)
    with running(setup.network, torch.device("cpu"), "float32", setup.chunk, 1) as engine:
        trainer = RunTrainer(setup, engine)
        assert all(trainer.update()["loss"].isfinite() for _ in range(3))


def test_group_dro_keeps_each_drawn_environment_s_own_weight():
    """Algorithm 1 of Sagawa et al., in NumPy."""
    sampler = Sampler({str(row): ENVIRONMENTS["big"].take([row]) for row in range(6)}, 1, envs_per_step=2)
    q, state, random = np.ones(6), {}, np.random.default_rng(0)
    for number in range(1, 20):
        batch, logits = training_batch(sampler, None, 0, number, Feed()), torch.tensor(random.normal(size=(2, 1, 2)))
        step = Step(number, [Environment(each, torch.tensor([0]), each) for each in logits], state)
        step.batch, risks = batch, step.risks.numpy()
        q[batch.numbers] *= np.exp(0.5 * risks)
        assert GroupDRO(eta=0.5).loss(step).risk.item() == pytest.approx(3 * q[batch.numbers] @ risks / q.sum())


def test_drawn_environments_resume_to_the_same_bits(tmp_path_factory):
    settings = ("max_steps=6", "checkpoint_seconds=0", "envs_per_step=2", "algorithms={GroupDRO: {eta: 1}}")
    reference, [record] = train(tmp_path_factory.mktemp("whole"), TINY, *settings)
    sweep_plan, [job] = jobs_of(tmp_path_factory.mktemp("pieces"), TINY, *settings)
    for _ in range(4):
        attempt(job, StopsAfter(sweep_plan.results.root, reports=3))
    assert sweep_plan.results.record(job.spec.key).resumed_from
    assert bits(sweep_plan.results, job.spec.key) == bits(reference, record["key"])


def test_a_user_s_state_must_allow_for_drawn_environments(tmp_path):
    body = "def loss(self, step):\n    step.remember('risks', step.risks)\n    return Loss(step.risks.mean())\n"
    with pytest.raises(InputError, match="each step draws 2 of 5 environments"):
        jobs_of(tmp_path, own_algorithm(tmp_path, body), "envs_per_step=2")
    text = own_algorithm(tmp_path, "handles_drawn_environments = True\n" + body)
    assert len(jobs_of(tmp_path, text, "envs_per_step=2")[1]) == 2
