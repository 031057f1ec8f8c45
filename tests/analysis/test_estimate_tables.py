"""`table --estimates`."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from support import arrays_sweep, blobs, flat, train
from table_support import table
from test_estimates import by_formula

from shiftsweep import analysis
from shiftsweep.analysis.stats.estimates import TITLES
from shiftsweep.sweeps.importing.predictions import import_predictions
from shiftsweep.trainables import load_model
from shiftsweep.trainables.store.files import ResultsError
from shiftsweep.trainables.store.results import Results

INPUTS, LABELS, ENVIRONMENTS = blobs()
NOISE = {"Trees": 1, "Nearest": 3}


def estimates(results, *arguments):
    return pd.DataFrame(json.loads(table(results, "--estimates", "--format", "json", *arguments))["estimates"])


def odds(algorithm, seed):
    return INPUTS.sum(axis=1) - 2 + NOISE[algorithm] * np.random.default_rng(seed).normal(size=len(LABELS))


def imported(folder, labels=LABELS, seeds=(0, 1, 2), only_test=()):
    """`a` validates, and `b` and `c` are tested. Each run's rows have an order of their own."""
    frames = []
    for algorithm in NOISE:
        for seed in seeds:
            columns = {"dataset": "Mine", "algorithm": algorithm, "seed": seed, "environment": ENVIRONMENTS}
            columns |= {"split": np.where(ENVIRONMENTS == "a", "id_valid", "ood_test"), "label": labels}
            chance = expit(odds(algorithm, seed))
            frame = pd.DataFrame(columns | {"id": [f"x{n}" for n in range(300)], "p:0": 1 - chance, "p:1": chance})
            frames.append(frame[100 * (algorithm in only_test) :].sample(frac=1, random_state=seed))
    folder.mkdir(exist_ok=True)
    pd.concat(frames).to_csv(folder / "p.csv", index=False)
    import_predictions(folder / "p.csv", "other", results := Results(folder / "results"))
    return results


def test_imported_predictions_get_each_formula_and_its_errors(tmp_path):
    found = estimates(results := imported(tmp_path))
    assert len(found) == 12
    for row in found.itertuples():
        logits = [np.column_stack([np.zeros(300), odds(row.algorithm, seed)]) for seed in range(3)]
        own, tested = logits.pop(row.seed), row.environment == ENVIRONMENTS
        expected = by_formula(own[:100], LABELS[:100], own[tested], [each[tested].argmax(1) for each in logits])
        expected["accuracy"] = (own.argmax(1) == LABELS)[tested].mean()
        assert {name: getattr(row, name) / 100 for name in expected} == pytest.approx(expected, abs=1e-6)

    text, names = flat(table(results, "--estimates")), list(TITLES)
    errors, trees = found[names].sub(found.accuracy, axis=0).abs(), found.algorithm == "Trees"
    entries = [f"{found[name][trees].mean():.1f} ({errors[name][trees].mean():.1f})" for name in names]
    assert f"Trees {found.accuracy[trees].mean():.1f} {' '.join(entries)}" in text
    assert "Mean absolute error " + " ".join(f"{each:.1f}" for each in errors.mean()) in text
    ranks = found.groupby("environment")[["accuracy", *names]].corr("spearman").xs("accuracy", level=1).mean()
    assert "Rank correlation " + " ".join(f"{ranks[name]:z.2f}" for name in names) in text
    assert "Trees, c" in table(results, "--estimates", "--environments", "--format", "markdown")
    assert "tab:other:estimates" in table(results, "--estimates", "--format", "latex")
    lines = pd.read_csv(io.StringIO(table(results, "--estimates", "--format", "csv")))
    pd.testing.assert_frame_equal(lines[names], found[names])
    assert pd.DataFrame(analysis.table("other", results.root, estimates=True).attrs["estimates"]).equals(found)


def test_no_test_label_reaches_an_estimate(tmp_path):
    permuted = np.concatenate([LABELS[:100], np.random.default_rng(0).permutation(LABELS[100:])])
    found, other = (
        estimates(imported(tmp_path / name, labels), "--calibrate", "isotonic")
        for name, labels in [("true", LABELS), ("permuted", permuted)]
    )
    pd.testing.assert_frame_equal(found[list(TITLES)], other[list(TITLES)], rtol=1e-12)
    assert found.accuracy.mean() > other.accuracy.mean() + 10


def test_what_is_lacking_is_named(tmp_path):
    text = flat(table(results := imported(tmp_path, seeds=[0], only_test=["Trees"]), "--estimates"))
    assert "No DoC, ATC or IWV for Trees, since there is no ID-Valid" in text and "(1 of 2)" in text
    assert "No agreement for Mine, since there is only one seed" in text
    for file in results.root.glob("runs/*/predictions.npz"):
        file.unlink()
    with pytest.raises(ResultsError, match="needs the logits"):
        table(results, "--estimates")


def test_seeds_that_are_scored_on_different_examples_are_matched_by_id(tmp_path):
    text = arrays_sweep(tmp_path, INPUTS, LABELS, ENVIRONMENTS)
    results, _ = train(tmp_path, text, "seeds=[0, 1]", "oracle_fraction=0.3")
    found = estimates(results)
    models = [load_model(key, results.root) for key in found.key]
    agree = np.equal(*(model.logits(INPUTS).argmax(axis=1) for model in models))
    expected = [100 * agree[results.predictions(key)["ood_test/c/ids"]].mean() for key in found.key]
    assert list(found.agreement) == pytest.approx(expected) and max(expected) < 100


def test_an_adapted_row_and_a_lost_seed_are_marked(tmp_path):
    text = arrays_sweep(tmp_path, INPUTS, LABELS, ENVIRONMENTS) + "  T3A: {use: ERM, adapt: t3a}\n"
    results, records = train(tmp_path, text, "seeds=[0, 1]")
    (results.run_folder(records[0]["key"]) / "predictions.npz").unlink()
    plain, adapted = table(results, "--estimates").partition("(mean absolute error)\n")[2].splitlines()[2:4]
    assert plain.split()[:3:2] == ["ERM", "[1/2]"] and adapted.split()[:3:2] == ["T3A", "§"]
