"""Calibrators, ensembles, conformal sets and abstention in tables, against values computed from the saved logits."""

import csv
import json
import shutil

import numpy as np
import pytest
from annotated import annotated_sweep, spurious
from scipy.special import softmax
from scipy.stats import t
from support import REPOSITORY, TINY, arrays_sweep, blobs, flat, shiftsweep, train
from table_support import cell, edit_record, table

from shiftsweep import analysis
from shiftsweep.analysis.report.temperature_column import against_scaled_baseline, with_scaled_baseline
from shiftsweep.analysis.summary.summarize import View, summarize
from shiftsweep.trainables.metrics import score
from shiftsweep.trainables.metrics.calibrators import CALIBRATORS
from shiftsweep.trainables.store.files import ResultsError
from shiftsweep.trainables.store.layout import RunFile
from shiftsweep.trainables.store.results import Results

SEEDS = "seeds=[0, 1, 2]"
SEEDED_INPUTS = """
import numpy as np
from shiftsweep.datasets.base import Data, Dataset, Examples

class Noise(Dataset):
    seeded: bool
    def environments(self):
        return ["a", "b"]
    def identity(self, folders):
        return "generated"
    def write(self, folders, entry):
        pass
    def load(self, entry, seed):
        labels = np.arange(400) % 2
        inputs = np.float32(np.random.default_rng(seed * self.seeded).normal(size=(400, 4)) + labels[:, None])
        a, b = (Examples(inputs, labels, rows) for rows in np.split(np.arange(400), 2))
        return Data(["even", "odd"], {"a": a, "b": b})
"""


@pytest.fixture(scope="module")
def fixed(tmp_path_factory):
    """Three seeds of ERM and of V-REx, all tested on the same examples."""
    folder = tmp_path_factory.mktemp("fixed")
    results, records = train(folder, arrays_sweep(folder, *blobs(600)) + "  V-REx: {}\n", SEEDS)
    return results, [record["key"] for record in records if record["spec"]["algorithm"]["class"] == "ERM"]


@pytest.fixture
def copied(fixed, tmp_path):
    return Results(shutil.copytree(fixed[0].root, tmp_path / "copy")), fixed[1]


def saved(results, key, part="ood_test/c"):
    arrays = results.predictions(key)
    return np.float64(arrays[f"{part}/logits"]), arrays[f"{part}/labels"]


def validation(results, key):
    return [saved(results, key, f"id_valid/{env}") for env in "ab"]


def ensemble_nll(logits, labels):
    return -np.log(softmax(logits, axis=2).mean(axis=0)[np.arange(len(labels)), labels]).mean()


def rewrite(results, key, change):
    arrays = {name: change(name, array) for name, array in results.predictions(key).items()}
    np.savez(results.run_file(key, RunFile.PREDICTIONS), **{n: a for n, a in arrays.items() if a is not None})


@pytest.mark.parametrize("name", CALIBRATORS)
def test_a_calibrator_is_fitted_on_each_run_s_validation_and_before_the_mean(fixed, name):
    results, keys = fixed
    logits = [CALIBRATORS[name](validation(results, key))(saved(results, key)[0]) for key in keys]
    _, labels = saved(results, keys[0])
    options = "--calibrate", name, "--ensemble", "--row", "nll", "--row", "acc"
    for metric, scale in (("nll", 1), ("acc", 100)):
        runs = cell(results, f"ERM + {name}", f"ood_test/{metric}", *options)["runs"]
        assert [run["value"] for run in runs] == pytest.approx([scale * score(each, labels)[metric] for each in logits])
    found = cell(results, f"ERM + {name} + ensemble", "ood_test/nll", *options)
    assert found["mean"] == pytest.approx(ensemble_nll(logits, labels))


def test_isotonic_regression_is_not_scored_on_what_it_was_fitted_on(fixed):
    results, [key, *_] = fixed
    fitted = CALIBRATORS["isotonic"](valid := validation(results, key))
    in_sample = np.mean([score(fitted(logits), labels)["brier"] for logits, labels in valid])
    shown = cell(results, "ERM + isotonic", "id_valid/brier", "--calibrate", "isotonic", "--row", "brier")
    assert shown["runs"][0]["value"] > in_sample + 0.01


def test_accuracy_is_tested_where_the_predicted_class_can_change(fixed):
    options = "--temperature", "--calibrate", "vector", "--ensemble", "--conformal", "0.9", "--compare"
    found = json.loads(table(fixed[0], *options, "--format", "json"))["comparisons"]
    tested = {pair["algorithm"] for pair in found if pair["metric"] == "acc"}
    assert "ERM + temperature" not in tested and tested > {"ERM + vector", "ERM + temperature + ensemble"}
    assert {pair["metric"] for pair in found} == {"acc", "ece"}


def test_an_ensemble_is_one_model_with_the_jackknife_s_error_and_test(fixed):
    results, keys = fixed
    logits, labels = np.array([saved(results, key)[0] for key in keys]), saved(results, keys[0])[1]
    without = np.array([ensemble_nll(np.delete(logits, n, axis=0), labels) for n in range(3)])
    options = "--ensemble", "--row", "nll"
    found = cell(results, "ERM + ensemble", "ood_test/nll", *options)
    assert (found["mean"], found["std"]) == pytest.approx((ensemble_nll(logits, labels), np.sqrt(2 * without.var())))
    assert (found["n"], found["runs"], [member["key"] for member in found["members"]]) == (1, [], keys)
    assert {cell(results, "ERM + ensemble", f"{each}/nll", *options)["n"] for each in ("id_train", "id_valid")} == {0}

    single = np.array([ensemble_nll([each], labels) for each in logits])
    difference, error = found["mean"] - single.mean(), np.sqrt(2 * (without - (single.sum() - single) / 2).var())
    pair = json.loads(table(results, *options, "--compare", "--format", "json"))["comparisons"][0]
    assert (pair["mean"], pair["p"]) == pytest.approx((difference, 2 * t.sf(abs(difference) / error, 2)))


def test_members_are_matched_by_id_or_without_ids_by_an_order_that_the_labels_confirm(copied):
    results, keys = copied
    before = table(results, "--ensemble", "--compare")
    original = {key: results.predictions(key) for key in keys}
    rewrite(results, keys[1], lambda name, array: array[::-1] if name.startswith("ood_test") else array)
    assert table(results, "--ensemble", "--compare") == before
    for key in keys:
        rewrite(results, key, lambda name, array: None if name.endswith("/ids") else array)
    assert "examples cannot be matched" in flat(table(results, "--ensemble"))
    rewrite(results, keys[1], lambda name, _: original[keys[1]][name])
    assert table(results, "--ensemble", "--compare") == before


def test_an_ensemble_that_lost_a_member_is_marked_and_has_no_spread_or_test(copied):
    results, keys = copied
    edit_record(results, keys[0], outcome="diverged", scores={})
    found = json.loads(table(results, "--ensemble", "--compare", "--format", "json"))
    assert [pair["algorithm"] for pair in found["comparisons"]] == ["V-REx", "V-REx"]
    assert cell(results, "ERM + ensemble", "ood_test/acc", "--ensemble")["std"] is None
    assert "(n=1) [2/3]" in (text := flat(table(results, "--ensemble"))) and "V-REx + ensemble against ERM" in text


def test_there_is_no_ensemble_where_members_trained_on_one_another_s_test_images(trained):
    with pytest.raises(ResultsError, match=r"may have trained on one another's \(of the 299 that the first has in 75"):
        table(trained[0], "--ensemble")


def test_there_is_no_ensemble_where_the_seed_makes_the_inputs(tmp_path):
    (tmp_path / "noise.py").write_text(SEEDED_INPUTS)
    dataset = "Noise: {use: ./noise.py:Noise, test_envs: [b], seeded: {grid_search: [false, true]}}"
    results, _ = train(tmp_path, TINY.replace("RotatedDigits: {}", dataset), "seeds=[0, 1]")
    cells = analysis.table(results=results.root, ensemble=True)
    assert len(set(cells.query("algorithm == 'ERM + ensemble'").dataset)) == 1
    assert "different inputs: noise (seeded=true) erm + ensemble" in " ".join(cells.attrs["warnings"]).lower()


def test_where_seeds_report_different_parts_the_ensemble_is_scored_on_each(tmp_path):
    results, records = train(tmp_path, arrays_sweep(tmp_path, *blobs()), SEEDS, "oracle_fraction=0.2")
    by_id, scores = np.zeros((3, 300, 2)), []
    for logits, arrays in zip(by_id, (results.predictions(record["key"]) for record in records), strict=True):
        for part in ("ood_test/c", "oracle_valid/c"):
            logits[arrays[f"{part}/ids"]] = arrays[f"{part}/logits"]
    for arrays in (results.predictions(record["key"]) for record in records):
        scores.append(ensemble_nll(by_id[:, arrays["ood_test/c/ids"]], arrays["ood_test/c/labels"]))
    found = cell(results, "ERM + ensemble", "ood_test/nll", "--ensemble", "--row", "nll")
    assert found["mean"] == pytest.approx(np.mean(scores))


def test_with_official_splits_an_ensemble_has_validation_groups_and_conformal_sets(tmp_path):
    results, records = train(tmp_path, annotated_sweep(tmp_path, **spurious()), SEEDS)
    arrays = [results.predictions(record["key"]) for record in records]
    valid, test = (
        np.mean([softmax(np.float64(each[f"{split}/all/logits"]), axis=1) for each in arrays], axis=0)
        for split in ("id_valid", "ood_test")
    )
    true = np.sort(valid[np.arange(400), arrays[0]["id_valid/all/labels"]])
    labels, attributes = arrays[0]["ood_test/all/labels"], arrays[0]["ood_test/all/attributes"]
    covered = test[np.arange(400), labels] >= true[400 - 321]
    cells = analysis.table(results=results.root, ensemble=True, conformal=0.8, environments=True)
    means = cells.query("algorithm == 'ERM + ensemble' and split == 'ood_test'").set_index(["metric", "scope"])["mean"]
    worst = min(covered[2 * labels + attributes == group].mean() for group in range(4))
    assert means["coverage", "worst group"] == pytest.approx(100 * worst)
    assert means["acc", "weighted as in training"] > means["acc", "worst group"]


def test_members_with_their_own_validation_give_cross_conformal_sets(fixed):
    results, keys = fixed
    ranks = np.zeros((200, 2))
    for key in keys:
        true = np.concatenate([softmax(z, axis=1)[np.arange(len(y)), y] for z, y in validation(results, key)])
        ranks += 1 + (true <= softmax(saved(results, key)[0], axis=1)[..., None]).sum(axis=2)
    sets, labels = ranks / (3 * 81) > 0.1, saved(results, keys[0])[1]
    found = [
        cell(results, "ERM + ensemble", f"ood_test/{metric}", "--ensemble", "--conformal", "0.9")["mean"]
        for metric in ("coverage", "set_size")
    ]
    assert found == pytest.approx([100 * sets[np.arange(200), labels].mean(), sets.sum() / 200])


def test_coverage_size_and_risk_in_each_environment(fixed):
    results, [key, *_] = fixed
    true = np.concatenate([softmax(z, axis=1)[np.arange(len(y)), y] for z, y in validation(results, key)])
    logits, labels = saved(results, key)
    sets = (probabilities := softmax(logits, axis=1)) >= np.sort(true)[80 - 73]
    wrong = (logits.argmax(axis=1) != labels)[np.argsort(-probabilities.max(axis=1))]
    cells = analysis.table(results=results.root, conformal=0.9, rows=["acc", "risk@80", "aurc"]).fillna({"scope": ""})
    first = {(c.split, c.scope, c.metric): c.runs[0]["value"] for c in cells.query("algorithm == 'ERM'").itertuples()}
    assert [first["ood_test", "", metric] for metric in ("coverage", "set_size", "risk@80", "aurc")] == pytest.approx(
        [
            100 * sets[np.arange(200), labels].mean(),
            sets.sum() / 200,
            100 * wrong[:160].mean(),
            100 * np.mean(wrong.cumsum() / np.arange(1, 201)),
        ]
    )
    assert first["id_valid", "a", "coverage"] + first["id_valid", "b", "coverage"] == pytest.approx(2 * 90)
    lines = csv.DictReader(table(results, "--conformal", "0.9", "--ensemble", "--format", "csv").splitlines())
    assert {(line["metric"] == "coverage", line["promised"]) for line in lines} == {(True, "90.0"), (False, "")}


def test_imported_seeds_are_matched_by_id_and_a_repeat_counts_once(tmp_path):
    random = np.random.default_rng(0)
    labels, chances = random.integers(2, size=40), random.integers(5, size=(3, 40)) / 4
    lines = ["dataset,algorithm,seed,split,environment,id,label,p:0,p:1"]
    for seed, each in enumerate([*chances, chances[0]]):
        lines += [f"D,Trees,{seed},ood_test,e,{n},{labels[n]},{1 - each[n]},{each[n]}" for n in random.permutation(40)]
    (tmp_path / "p.csv").write_text("\n".join(lines))
    assert shiftsweep("import", "predictions", "p.csv", "--name", "trees", cwd=tmp_path).returncode == 0
    found = cell(Results(tmp_path / "results"), "Trees + ensemble", "ood_test/brier", "--ensemble", "--row", "brier")
    assert (found["mean"], len(found["members"])) == pytest.approx((2 * np.square(chances.mean(0) - labels).mean(), 3))


@pytest.mark.parametrize("option", ["--intervals", "--estimates", "--select=importance-weighted"])
def test_a_table_that_would_not_outlive_the_logits_is_not_kept(copied, option):
    results, _ = copied
    with pytest.raises(ResultsError, match="--keep-scores cannot keep"):
        table(results, option, "--keep-scores")
    assert not list(results.runs_folder.glob("*/confidences.npz"))


def test_kept_scores_outlive_the_logits(copied):
    results, _ = copied
    options = "--calibrate", "vector", "--temperature", "--conformal", "0.9", "--row", "ece", "--row", "aurc"
    before, from_confidences = table(results, *options, "--keep-scores"), table(results, "--row", "risk@50")
    with pytest.raises(ResultsError, match="cannot keep an ensemble"):
        table(results, "--ensemble", "--keep-scores")
    for path in results.runs_folder.glob("*/predictions.npz"):
        path.unlink()
    assert (table(results, *options), table(results, "--row", "risk@50")) == (before, from_confidences)
    for more in (["--calibrate", "isotonic"], ["--conformal", "0.8"], ["--ensemble"]):
        with pytest.raises(ResultsError, match="logits"):
            table(results, *more)


def test_runs_without_validation_are_left_out_or_refused(tmp_path):
    text = arrays_sweep(tmp_path, *blobs()) + "  Whole: {use: ERM, valid_fraction: 0}\n"
    results, _ = train(tmp_path, text)
    printed = flat(table(results, "--calibrate", "isotonic", "--temperature", "--conformal", "0.99"))
    assert "no ID-Valid to fit it on: Mine Whole + temperature; Mine Whole + isotonic." in printed
    assert "for lack of ID-Valid: Whole." in printed and "needs more than 99 examples" in printed
    train(tmp_path, text, "algorithms.ERM=null")
    for options in (["--calibrate", "vector"], ["--conformal", "0.9"]):
        with pytest.raises(ResultsError, match=r"(?i)id.valid"):
            table(results, *options)


@pytest.mark.parametrize(
    ("view", "message"),
    [
        ({"conformal": 90}, "as a fraction"),
        ({"rows": ["ood_test/coverage"]}, "needs a promised coverage"),
        ({"rows": ["risk@0.8"]}, "whole percentage"),
        ({"calibrate": "isotnic"}, "did you mean 'isotonic'"),
    ],
)
def test_mistaken_options_are_named(fixed, view, message):
    with pytest.raises(ResultsError, match=message):
        analysis.table(results=fixed[0].root, **view)


def test_naming_an_added_column_as_the_baseline_adds_it(fixed):
    assert "V-REx + ensemble vs ERM + vector + ensemble" in table(
        fixed[0], "--baseline", "ERM + vector + ensemble", "--compare"
    )


def test_the_report_makes_no_claim_that_the_table_does_not():
    results = Results(REPOSITORY / "docs" / "results")
    plain = summarize(results, results.launches("table1")[-1], View(ensemble=True))
    summary, _ = with_scaled_baseline(plain)
    on_the_page = [*summary.comparisons, *against_scaled_baseline(summary)[1]]
    assert len(on_the_page) > len(plain.comparisons)
    assert [pair for pair in on_the_page if pair.adjusted_p is not None] == list(plain.comparisons)
