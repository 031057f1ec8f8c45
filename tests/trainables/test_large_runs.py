"""A run with more logits than it may hold in memory, or more environments than its curves can score."""

import shutil
import tracemalloc

import numpy as np
import pytest
from support import TINY, StopsAfter, arrays_sweep, bits, flat, jobs_of, train
from table_support import table

from shiftsweep.datasets.storage import scratch
from shiftsweep.sweeps.tracking.run_content import curves_of, final_values
from shiftsweep.trainables.metrics import blocks
from shiftsweep.trainables.store.layout import RunFile
from shiftsweep.trainables.store.writer import Writer
from shiftsweep.trainables.trial.attempt import attempt

MILESTONES = "stop={metric: id_train/acc, above: 0.99, record_at: [0.001], every: 2}"


def make_small(monkeypatch, size):
    monkeypatch.setattr(scratch, "MAX_BYTES_IN_MEMORY", size)
    for module in ("store.writer", "trial.transfer"):
        monkeypatch.setattr(f"shiftsweep.trainables.{module}.PIECE_BYTES", size)


def many(folder, examples, classes, environments):
    random = np.random.default_rng(0)
    labels, names = random.integers(classes, size=examples), np.array(["c", *map(str, range(1, environments))])
    inputs = random.normal(size=(examples, 4)) + labels[:, None]
    return arrays_sweep(folder, inputs, labels, names[np.arange(examples) % environments])


@pytest.mark.parametrize("setting", [MILESTONES, "best=id_valid/acc", "algorithms={MTL: {}}"])
def test_logits_on_disk_and_files_in_pieces_give_the_same_bits(tmp_path, monkeypatch, setting):
    settings = (setting, "max_steps=4", "eval_every=2", "checkpoint_seconds=0")
    results, [record, *_] = train(tmp_path, TINY, *settings)

    def everything():
        has_milestones = results.has(record["key"], RunFile.MILESTONES)
        return bits(results, record["key"]), has_milestones and results.predictions(record["key"], RunFile.MILESTONES)

    expected = everything()
    shutil.rmtree(results.root)
    make_small(monkeypatch, 4096)
    job = jobs_of(tmp_path, TINY, *settings)[1][0]
    assert attempt(job, StopsAfter(results.root, reports=3)) is None
    assert attempt(job, Writer(results.root)) is None
    assert results.record(job.spec.key).resumed_from
    np.testing.assert_equal(everything(), expected)
    assert not list(results.root.rglob("*.partial"))


def test_memory_does_not_hold_the_logits_when_training_resuming_or_rescoring(tmp_path, monkeypatch):
    text, all_logits = many(tmp_path, 16_000, 345, 20), 16_000 * 345 * 4
    make_small(monkeypatch, 2**18)
    monkeypatch.setattr(blocks, "BLOCK_VALUES", 2**15)
    settings = ("max_steps=4", "eval_sample=8", f"train_envs={list(range(2, 20))}")

    def peak(*overrides, writer=Writer):
        sweep_plan, [job] = jobs_of(tmp_path, text, *settings, *overrides)
        tracemalloc.start()
        assert attempt(job, writer(sweep_plan.results.root)) is None
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most, sweep_plan.results.record(job.spec.key)

    # What torch imports on first use is not the run's memory.
    peak()
    most, record = peak("test_envs=[c, 1]")
    assert record.trained_as
    assert most < all_logits / 4
    resumable = (MILESTONES, "test_envs=[c, 1]", "checkpoint_seconds=0")
    assert peak(*resumable, writer=lambda root: StopsAfter(root, reports=3))[0] < all_logits / 4
    most, record = peak(*resumable)
    assert (record.resumed_from, len(record.milestones)) == (3, 1)
    assert most < all_logits / 4


def test_ids_are_the_rows_of_the_user_s_arrays(tmp_path):
    results, [record] = train(tmp_path, many(tmp_path, 300, 7, 3))
    saved, given = results.predictions(record["key"]), np.load(tmp_path / "a.npz")
    ids = {name.removesuffix("/ids"): rows for name, rows in saved.items() if name.endswith("/ids")}
    assert sorted(np.concatenate(list(ids.values()))) == list(range(300))
    for part, rows in ids.items():
        assert set(given["environments"][rows]) == {part.split("/")[1]}
        np.testing.assert_array_equal(saved[f"{part}/labels"], given["labels"][rows])


def test_curves_of_many_environments_score_a_fixed_few_and_the_end_scores_all(tmp_path):
    text, settings = many(tmp_path, 3000, 2, 150), ("max_steps=3", "eval_every=1")
    results, [record] = train(tmp_path, text, *settings)
    first, second, last = history = results.history(record["key"])
    assert [len(point.scores["id_valid"]) for point in history] == [16, 16, 149]
    assert first.scores["id_train"].keys() == second.scores["id_valid"].keys()
    assert "eval_envs" not in record["spec"]["settings"]

    logged = [(key.split("/"), step) for key, step in curves_of(history) if key.startswith("curve/id_valid/")]
    assert {parts[2] for parts, _ in logged if len(parts) == 4} == {*first.scores["id_valid"], "worst"}
    assert last.step not in {step for _, step in logged}
    assert len(final_values(results, results.record(record["key"]), None)) < 100

    results, [whole] = train(tmp_path, text, *settings, "eval_envs=all")
    assert whole["scores"] == record["scores"]
    everyone = results.history(whole["key"])[0].scores["id_valid"]
    assert len(everyone) == 149
    assert first.scores["id_valid"].items() <= everyone.items()


def test_a_search_on_one_of_many_environments_finds_it_on_the_curves(tmp_path):
    text = many(tmp_path, 3000, 2, 150).replace("lr: 1e-2", "lr: {loguniform: [1e-3, 1e-1]}")
    search = jobs_of(tmp_path, text + "num_samples: 2\nsearch: {metric: id_valid/77/acc}\n")[0].searches[0]
    assert search.example.spec.settings.eval_envs == "all"


def test_the_log_and_the_notes_sum_up_many_environments(tmp_path, caplog):
    """Each of 40 test environments has 5 examples, of which 4 have a class that never trains."""
    environments = np.repeat(["a", "b", *map(str, range(40))], [100, 100, *[5] * 40])
    labels = np.r_[np.arange(200) % 2, np.tile([0, 2, 2, 2, 2], 40)]
    text = arrays_sweep(tmp_path, np.random.default_rng(0).normal(size=(400, 4)), labels, environments)
    results, _ = train(tmp_path, text, f"datasets.Mine.test_envs={list(range(40))}")
    assert "400 examples of 3 classes in 42 environments in an environment: from 5 (0) to 100 (a)" in flat(caplog.text)
    shown = flat(table(results))
    assert "'2' scores 80.0% on OOD-Test 0, no less than ERM (likewise in 40 of the 40 test environments)" in shown
    assert "80.0% of the test examples in 40 of the 40 test environments, on average, have a class" in shown
