"""JTT's two stages and DFR's refitted head, and how each meets the step rules, averaging, searches and tables."""

import numpy as np
import pytest
import torch
from annotated import annotated_sweep, spurious
from formulas.dfr import logistic_fit
from reference import setup_of, sweep_of
from support import StopsAfter, arrays_sweep, bits, blobs, jobs_of, sweep_plan_of, train, weights
from torch import nn

from shiftsweep import analysis
from shiftsweep.datasets.core.errors import InputError
from shiftsweep.sweeps.execution.search_queue import Study
from shiftsweep.trainables.algorithms import DFR, HeldOut
from shiftsweep.trainables.backend.engine import running
from shiftsweep.trainables.metrics import lookup
from shiftsweep.trainables.models.small import OneLogit
from shiftsweep.trainables.training.trainer import RunTrainer
from shiftsweep.trainables.trial.attempt import attempt

CPU = torch.device("cpu")
SCHEDULE = "lr_schedule={{use: step, warmup_steps: 2, steps: [{}]}}"


def grouped(folder, algorithm, **changes):
    return annotated_sweep(folder, **spurious((300, 120, 100)) | changes).replace("ERM: {}", algorithm)


@pytest.mark.parametrize(
    ("jtt", "erm"),
    [
        ([SCHEDULE.format(20), "head_only_steps=3", "best=id_valid/nll"], [SCHEDULE.format(12)]),
        (["lr_schedule=cosine", "average={use: sma, start_step: 4}"], []),
        (["average={use: swad, every: 2}", "lr=0.3"], []),
        (["stop={above: 0.5, every: 3}"], []),
    ],
)
def test_without_extra_weight_jtt_s_second_stage_is_a_run_of_erm(tmp_path, jtt, erm):
    """A full batch is the same at every step, so only what leaks from the first stage could tell them apart."""
    text, shared = grouped(tmp_path, "JTT: {mistake_weight: 1, first_share: 0.425}"), ["batch_size=full", *jtt]
    results, [ours] = train(tmp_path, text, *shared, "max_steps=40")
    _, [plain] = train(tmp_path, grouped(tmp_path, "ERM: {}"), *shared, "max_steps=23", *erm)
    assert (ours["first_stage_steps"], ours["step"], ours["outcome"]) == (17, 17 + plain["step"], plain["outcome"])
    assert ours.get("averaged_steps", []) == [17 + step for step in plain.get("averaged_steps", [])]
    torch.testing.assert_close(weights(results, ours["key"]), weights(results, plain["key"]), rtol=1e-3, atol=1e-4)
    for point, other in zip(*(results.history(record["key"]) for record in (ours, plain)), strict=True):
        assert (point.step - 17, point.training["loss"]) == pytest.approx((other.step, other.training["loss"]), 1e-3)


def test_jtt_s_mistakes_are_the_first_network_s_on_unaugmented_images(tmp_path):
    setup = setup_of(tmp_path, sweep_of("JTT", "{first_share: 0.95}"), "max_steps=60", "augment=true", "batch_size=32")
    with running(setup.network, CPU, "float32", setup.chunk, 1) as engine:
        trainer = RunTrainer(setup, engine)
        for _ in range(57):
            trainer.update()
        batch = setup.batch(0, 58, engine.feed)
        clean, augmented = (
            (setup.network(inputs)[0].argmax(dim=1) != batch.labels).float().mean()
            for inputs in (torch.cat(batch.originals), batch.inputs)
        )
        assert trainer.update()["algorithm/mistakes"] == clean != augmented


def test_the_pruner_compares_jtt_s_trials_by_the_steps_of_their_second_stage(tmp_path):
    text = sweep_of("JTT", "{first_share: {uniform: [0.2, 0.8]}}")
    [search] = sweep_plan_of(tmp_path, text, "search={}", "num_samples=3", "max_steps=100").searches
    study = Study(search, ())
    for accuracy, pruned in [(0.9, False), (0.1, True)]:
        entry = study.next_entry(lambda: None)
        first = search.run_at(entry.point).spec.algorithm.first_stage_steps(100)
        assert [study.should_prune(entry.key, first + step, accuracy) for step in (9, 10)] == [False, pruned]


def refitted(head, features, labels, groups, classes, **options):
    held_out = HeldOut(features, labels, groups, classes, np.random.default_rng(0), lambda: None)
    DFR(**options).refit_head(head, held_out)
    return head(torch.tensor(features).float()).detach().numpy()


@pytest.mark.parametrize(("head", "classes"), [(nn.Linear(4, 2), 2), (OneLogit(4, 1), 2), (nn.Linear(4, 3), 3)])
def test_dfr_s_head_minimises_the_group_balanced_loss_with_its_l1_penalty(head, classes):
    random = np.random.default_rng(0)
    groups = random.permutation(np.repeat(range(2 * classes), [3, 19, 12, 5, 8, 20][: 2 * classes]))
    labels = groups // 2
    features = (random.normal(size=(len(groups), 4)) + np.eye(4)[labels]) * [1, 10, 0.1, 1] + 5
    shares = len(groups) / (2 * classes) / np.bincount(groups)[groups]
    expected = np.column_stack([logistic_fit(features, labels == k, shares, 2)(features) for k in range(classes)])
    logits = refitted(head, features, labels, groups, classes, l1=2)
    if classes == 2:
        logits, expected = logits[:, 1] - logits[:, 0], expected[:, 1]
    np.testing.assert_allclose(logits, expected, atol=0.01)


def test_dfr_subsamples_the_larger_groups_and_never_predicts_a_class_that_it_has_not_seen():
    """Within a group all examples are equal, so every subsample has 25 of each."""
    groups = np.repeat(range(4), [400, 25, 30, 90])
    features, labels = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1.0]])[groups], 2 * (groups // 2)
    logits = refitted(nn.Linear(2, 3), features, labels, groups, 3, l1=5)
    shares = 25 / np.bincount(groups)[groups]
    expected = logistic_fit(features, labels == 2, shares, 5)(features)
    np.testing.assert_allclose(logits[:, 2] - logits[:, 0], expected, atol=0.01)
    assert (logits.argmax(axis=1) == labels).all()


def test_dfr_fits_on_one_half_of_every_group_and_scores_the_other_with_no_unit_in_both(tmp_path):
    units = np.arange(520) // 2
    setup = setup_of(tmp_path, grouped(tmp_path, "DFR: {}", units=units))
    fitted, scored = setup.refit_examples["all"], setup.splits["id_valid"]["all"]
    assert sorted([*fitted.rows, *scored.rows]) == list(range(300, 420))
    assert set(units[fitted.rows]).isdisjoint(units[scored.rows])
    setup = setup_of(tmp_path, grouped(tmp_path, "DFR: {}"))
    halves = setup.refit_examples["all"], setup.splits["id_valid"]["all"]
    assert np.abs(np.subtract(*(np.bincount(2 * half.labels + half.attributes) for half in halves))).max() <= 1


@pytest.mark.parametrize("setting", ["best=id_valid/nll", "stop={above: 0.7}", "average=ema", "model.depth=0"])
def test_dfr_s_scores_and_saved_weights_are_those_of_the_refitted_head_also_when_resumed(tmp_path, setting):
    text, settings = grouped(tmp_path, "DFR: {subsamples: 2}"), [setting, "max_steps=30", "checkpoint_seconds=0"]
    results, [record] = train(tmp_path, text, *settings)
    setup = setup_of(tmp_path, text, *settings, "eval_sample=9")
    setup.network.load_state_dict(weights(results, record["key"]))
    logits = setup.network(torch.tensor(setup.splits["ood_test"]["all"].inputs))[0].detach()
    np.testing.assert_allclose(results.predictions(record["key"])["ood_test/all/logits"], logits, atol=1e-5)
    assert record["refit_examples"] + record["scores"]["id_valid"]["all"]["n"] == 120
    # ERM's head follows the attribute, which is right for half of the test examples.
    assert min(lookup(point.scores, "ood_test/acc") for point in results.history(record["key"])) > 0.7

    (pieces := tmp_path / "pieces").mkdir()
    sweep_plan, [job] = jobs_of(pieces, grouped(pieces, "DFR: {subsamples: 2}"), *settings)
    for _ in range(6):
        attempt(job, StopsAfter(sweep_plan.results.root, reports=7))
    assert bits(sweep_plan.results, job.spec.key) == bits(results, record["key"])


def test_dfr_s_weights_are_rescored_on_another_test_environment_as_if_trained_for_it(tmp_path):
    text = sweep_of("DFR")
    train(tmp_path, text, "train_envs=[0, 15]", "test_envs=[30]")
    (fresh := tmp_path / "fresh").mkdir()
    [rescored], [trained] = (train(each, text, "train_envs=[0, 15]", "test_envs=[45]")[1] for each in (tmp_path, fresh))
    assert rescored["trained_as"]
    assert (rescored["scores"], rescored["refit_examples"]) == (trained["scores"], trained["refit_examples"])


def test_the_notes_say_what_jtt_and_dfr_leave_unscored(tmp_path):
    results, _ = train(tmp_path, grouped(tmp_path, "JTT: {}\n  DFR: {}"))
    text = " ".join(analysis.table(results=results.root).attrs["notes"])
    assert "first network, which is not scored: 10 for Mine JTT" in text
    assert "refitted on half of the validation data, and ID-Valid is the other half, for Mine DFR" in text


@pytest.mark.parametrize(
    ("algorithm", "setting", "message"),
    [
        ("JTT", "max_steps=1", "each of its two stages needs a step"),
        ("JTT", "average={use: sma, start_step: 15}", "takes 10 of 20 steps, and in the rest sma starts at step 15"),
        ("DFR", "valid_fraction=0", "half of id_valid, but valid_fraction is 0"),
        ("DFR", "valid_fraction=0.01", "leaves nothing of 'a'"),
    ],
)
def test_what_cannot_work_is_refused_before_training(tmp_path, algorithm, setting, message):
    with pytest.raises(InputError, match=message):
        jobs_of(tmp_path, arrays_sweep(tmp_path, *blobs()).replace("ERM", algorithm), setting)


def test_dfr_refuses_validation_data_that_lacks_a_class(tmp_path):
    labels = spurious((300, 120, 100))["labels"]
    labels[:20] = 2
    with pytest.raises(InputError, match="lacks the classes:\n  2"):
        jobs_of(tmp_path, grouped(tmp_path, "DFR: {}", labels=labels))
