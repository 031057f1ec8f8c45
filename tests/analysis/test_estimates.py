"""Accuracy without labels: the estimators, and `shiftsweep estimate`."""

import json

import numpy as np
import pytest
from command_line import CommandLine
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from support import arrays_sweep, blobs, train

from shiftsweep.analysis.stats.estimates import estimate_accuracy
from shiftsweep.analysis.stats.importance import importance_weights
from shiftsweep.trainables import load_model


def drawn(random, size, classes, scale=2):
    """The logits and labels of a calibrated model."""
    logits = scale * random.normal(size=(size, classes))
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


def by_formula(source, labels, target, others):
    old, new = (softmax(each.astype(float), axis=1).max(axis=1) for each in (source, target))
    errors = sum(row.argmax() != label for row, label in zip(source, labels, strict=True))
    threshold = next((each for each in old if (old < each).sum() == errors), np.inf)
    return {
        "confidence": new.mean(),
        "doc": min(1, max(0, 1 - errors / len(labels) - (old.mean() - new.mean()))),
        "atc": (new >= threshold).mean(),
        # The weights have tests of their own, against known densities.
        "iwv": np.average(source.argmax(axis=1) == labels, weights=importance_weights(source, target)[0]),
        "agreement": np.mean([row.argmax() == other[n] for other in others for n, row in enumerate(target)]),
    }


@given(st.integers(0, 999), st.integers(2, 6), st.integers(1, 40))
def test_each_estimate_is_its_formula(seed, classes, size):
    random = np.random.default_rng(seed)
    validation, target = [drawn(random, size, classes), drawn(random, 3, classes)], drawn(random, 30, classes, 1)[0]
    others = list(random.integers(classes, size=(2, 30)))
    expected = by_formula(*map(np.concatenate, zip(*validation, strict=True)), target, others)
    assert estimate_accuracy(target, validation, others) == pytest.approx(expected)


@pytest.mark.parametrize("changed", [lambda x: x, np.round, lambda x: np.where(x == x.max(1)[:, None], 0, -1e30)])
@pytest.mark.parametrize("labelled", [lambda x, y: y, lambda x, y: x.argmax(1), lambda x, y: (x.argmax(1) + 1) % 3])
def test_on_the_source_itself_doc_and_atc_are_its_accuracy_also_with_ties(changed, labelled):
    logits, labels = drawn(np.random.default_rng(0), 200, 3)
    labels = labelled(logits := changed(logits), labels)
    found, accuracy = estimate_accuracy(logits, [(logits, labels)]), (logits.argmax(axis=1) == labels).mean()
    assert (found["doc"], found["atc"]) == pytest.approx((accuracy, accuracy))


def test_atc_tells_apart_confidences_that_round_to_one():
    source, labels = np.array([[100, 0], [200, 0], [300, 0], [400, 0]], np.float32), np.array([1, 0, 0, 0])
    assert estimate_accuracy(np.array([[0, 150], [0, 150], [0, 150], [250, 0]]), [(source, labels)])["atc"] == 0.25


def test_a_calibrated_model_s_confidence_follows_its_accuracy_down():
    random = np.random.default_rng(0)
    source, (target, labels) = drawn(random, 20_000, 4, 3), drawn(random, 20_000, 4, 1)
    found, accuracy = estimate_accuracy(target, [source]), (target.argmax(axis=1) == labels).mean()
    assert accuracy < 0.6 and (found["confidence"], found["doc"]) == pytest.approx((accuracy, accuracy), abs=0.015)


@pytest.mark.parametrize("calibrator", [None, "temperature"])
def test_the_command_takes_the_run_s_validation_logits_and_its_own_setting_s_seeds(tmp_path, calibrator):
    text = arrays_sweep(tmp_path, *blobs()).replace("ERM: {}", "ERM: {lr: {grid_search: [0.01, 0.1]}}")
    results, records = train(tmp_path, text, "seeds=[0, 1, 2]")
    keys = [record["key"] for record in records if record["spec"]["settings"]["lr"] == 0.1]
    np.save(tmp_path / "new.npy", new := blobs(150, seed=1)[0] / 2)
    model, *others = (load_model(key, results.root, calibrate=calibrator) for key in keys)
    saved = results.predictions(keys[0])
    source, labels = (np.concatenate([saved[f"id_valid/{e}/{name}"] for e in "ab"]) for name in ("logits", "labels"))
    source = source / model.calibrator.temperature if calibrator else source
    expected = by_formula(source, labels, model.logits(new), [each.logits(new).argmax(axis=1) for each in others])

    command = ["estimate", keys[0], "new.npy", *(["--calibrate", calibrator] if calibrator else [])]
    found = json.loads(CommandLine(tmp_path)(*command, "--format", "json").out)
    assert (found.pop("key"), found.pop("n")) == (keys[0], 150) and expected["agreement"] < 1
    assert found == pytest.approx({name: 100 * value for name, value in expected.items()})
    assert CommandLine(tmp_path)(*command).out.split()[-2:] == ["Agreement", f"{found['agreement']:.1f}"]


def test_the_command_says_what_it_lacks(tmp_path):
    train(tmp_path, arrays_sweep(tmp_path, *blobs()), "valid_fraction=0")
    np.save(tmp_path / "new.npy", blobs(9)[0])
    done = CommandLine(tmp_path)("estimate", "tiny/ERM", "new.npy")
    assert [line.split()[0] for line in done.out.splitlines()] == ["Estimated", "Confidence"]
    assert all(words in done.messages for words in ("No DoC, ATC or IWV", "No agreement", "so few examples"))
