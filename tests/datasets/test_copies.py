"""An example that trains is never scored as unseen, however many times the data holds it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import arrays_sweep, blobs, flat, jobs_of, plan, sweep_plan_of, train
from table_support import cell, table

from shiftsweep.datasets.base import Data, Examples
from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.loading.splits import split
from shiftsweep.sweeps.planning.jobs import JobFactory
from shiftsweep.trainables.training.setup import set_up


def data_of(first_copy, sizes):
    rows = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    blank = np.zeros(sum(sizes), int)
    return Data(
        ["x"],
        {name: Examples(blank, blank, members) for name, members in zip("abc", rows, strict=True)},
        first_copy=first_copy,
    )


@given(st.integers(0, 2**31), st.integers(150, 2000), st.sampled_from([0.1, 0.2, 0.5]))
def test_no_example_is_in_two_splits_and_only_copies_of_test_examples_are_lost(seed, distinct, fraction):
    content = np.random.default_rng(seed).integers(distinct, size=330)
    _, first, which = np.unique(content, return_index=True, return_inverse=True)
    splits = split(data_of(first[which], [150, 150, 30]), ["a", "b"], ["c"], fraction, seed)
    trained, validated, tested = (
        np.concatenate([examples.rows for examples in part.values()]) for part in splits.values()
    )
    assert sum(len(set(content[rows])) for rows in (trained, validated, tested)) == len(set(content))
    assert sorted([*trained, *validated]) == [row for row in range(300) if content[row] not in content[300:]]
    assert list(tested) == list(range(300, 330))
    assert len(validated) / (len(trained) + len(validated)) == pytest.approx(fraction, abs=0.1)


@given(st.integers(0, 2**31))
def test_copies_outside_the_training_environments_leave_the_split_as_it_is(seed):
    first_copy = np.r_[np.arange(80), [80] * 20]
    both = [split(data_of(copies, [33, 47, 20]), ["a", "b"], ["c"], 0.2, seed) for copies in (first_copy, None)]
    np.testing.assert_equal(
        *([examples.rows for part in splits.values() for examples in part.values()] for splits in both)
    )


@pytest.mark.parametrize("kind", ["images", "numbers"])
def test_random_labels_copied_within_and_across_environments_validate_at_chance(tmp_path, kind):
    random = np.random.default_rng(0)
    inputs = random.integers(256, size=(300, 12, 12), dtype=np.uint8)
    inputs, labels = inputs if kind == "images" else random.normal(size=(300, 40)), random.integers(2, size=300)
    rows = np.r_[np.tile(np.arange(200), 3), np.arange(200, 300)]
    text = arrays_sweep(tmp_path, inputs[rows], labels[rows], np.repeat(["a", "b", "c"], [400, 200, 100]))
    longer = ("max_steps=400", "eval_every=400", "batch_size=64", "model.width=128", "lr=2e-3")
    results, [record] = train(tmp_path, text, *longer)
    assert cell(results, "ERM", "id_train/acc")["mean"] > 90
    assert cell(results, "ERM", "id_valid/acc")["mean"] < 70
    assert "400 duplicates of training examples were kept in the split of the original" in flat(
        table(results, "--notes")
    )

    results, [leaky] = train(tmp_path, text, *longer, "datasets.Mine.find_copies=false")
    assert cell(results, "ERM", "id_valid/acc")["mean"] > 85
    assert "split freely" in flat(table(results, "--notes"))
    assert record["spec"].keys() - leaky["spec"].keys() == {"copies"}
    assert record["spec"]["dataset"] == leaky["spec"]["dataset"]


def test_copies_of_test_examples_do_not_train_and_weights_that_saw_them_are_not_reused(tmp_path):
    inputs, labels, environments = blobs()
    train(tmp_path, arrays_sweep(tmp_path, inputs, labels, environments))
    inputs[200:210], labels[200:210] = inputs[:10], labels[:10]
    results, [record] = train(tmp_path, arrays_sweep(tmp_path, inputs, labels, environments))
    assert [record["scores"][name]["a"]["n"] for name in ("id_train", "id_valid")] == [72, 18]
    assert (record["scores"]["ood_test"]["c"]["n"], "trained_as" in record) == (100, False)
    assert "10 duplicates of test examples were left out of training" in flat(table(results, "--notes"))
    inputs[200:] = inputs[:100]
    with pytest.raises(InputError, match=r"test examples are left out.*find_copies: false"):
        jobs_of(tmp_path, arrays_sweep(tmp_path, inputs, labels, environments), "datasets.Mine.find_copies=true")


def test_rows_of_a_few_categories_are_equal_by_chance_and_no_copies(tmp_path):
    _, labels, environments = blobs()
    inputs = np.random.default_rng(0).integers(3, size=(300, 5))
    assert "copies" not in plan(tmp_path, arrays_sweep(tmp_path, inputs, labels, environments))[0].spec.described


@pytest.mark.parametrize(("noise", "expected"), [(0.2, "have another label"), (0, "have the inputs of a test row")])
def test_people_who_share_their_town_s_features_are_not_dropped_unasked(tmp_path, noise, expected):
    random = np.random.default_rng(0)
    towns = random.integers(40, size=300)
    labels = (towns % 2 == 0) ^ (random.random(300) < noise)
    text = arrays_sweep(tmp_path, random.normal(size=(40, 8))[towns], labels, blobs()[2])
    with pytest.raises(InputError, match=f"{expected}.*find_copies: false"):
        plan(tmp_path, text)


def test_many_copies_of_a_few_points_in_two_dimensions_are_found(tmp_path):
    inputs, labels, environments = blobs()
    rows = np.r_[np.arange(200) % 20, 200:300]
    [run] = plan(tmp_path, arrays_sweep(tmp_path, inputs[rows, :2], labels[rows], environments))
    assert run.copies.repeated == 180


def test_a_search_s_trials_leave_out_copies_of_test_examples_too(tmp_path):
    inputs, labels, environments = blobs()
    rows = np.r_[:200, :10, 210:300]
    text = arrays_sweep(tmp_path, inputs[rows], labels[rows], environments)
    sweep_plan = sweep_plan_of(tmp_path, text, "search={}", "num_samples=2", "lr={uniform: [0.01, 0.1]}")
    job = JobFactory(sweep_plan.data, sweep_plan.results).job(sweep_plan.searches[0].example)
    splits = set_up(job.spec, job.data_entry, None).splits
    assert {name: sum(map(len, part.values())) for name, part in splits.items()} == {"id_train": 152, "id_valid": 38}
