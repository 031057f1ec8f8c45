"""`shiftsweep import predictions`, alone and beside trained runs."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn import metrics
from support import arrays_sweep, blobs, flat, shiftsweep, train
from table_support import cell, table

from shiftsweep import analysis
from shiftsweep.analysis.report.page import write_report
from shiftsweep.analysis.summary.launches import choose_launches
from shiftsweep.analysis.summary.summarize import View
from shiftsweep.datasets.core.errors import InputError
from shiftsweep.sweeps.importing.predictions import import_predictions
from shiftsweep.sweeps.tracking.addresses import tracking_uri
from shiftsweep.sweeps.tracking.mirror import Mirror
from shiftsweep.trainables.store.files import ResultsError
from shiftsweep.trainables.store.results import Results

INPUTS, LABELS, ENVIRONMENTS = blobs()
TEST = np.flatnonzero(ENVIRONMENTS == "c")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    return train(folder, arrays_sweep(folder, INPUTS, LABELS, ENVIRONMENTS), "seeds=[0, 1, 2]")[0]


@pytest.fixture
def results(trained, tmp_path):
    return Results(shutil.copytree(trained.root, tmp_path / "results"))


def predictions(seeds=(0, 1, 2), algorithm="Trees", rows=TEST, noise=1.0):
    frames = []
    for seed in seeds:
        odds = INPUTS.sum(axis=1) - 2 + noise * np.random.default_rng([seed, len(algorithm)]).normal(size=len(LABELS))
        columns = {"dataset": "Mine", "algorithm": algorithm, "seed": seed, "environment": ENVIRONMENTS}
        columns |= {"split": np.where(ENVIRONMENTS == "c", "ood_test", "id_valid"), "id": np.arange(len(LABELS))}
        columns |= {"label": LABELS, "p:0": special.expit(-odds), "p:1": special.expit(odds)}
        frames.append(pd.DataFrame(columns).iloc[rows])
    return pd.concat(frames, ignore_index=True)


def imported(results, frame, name="other", **options):
    frame.to_csv(path := results.root.parent / "p.csv", **{"index": False} | options)
    return import_predictions(path, name, results)


def exported(results, *arguments):
    return json.loads(table(results, *arguments, "--format", "json", "--compare"))


def values(found):
    return [run["value"] for run in found["runs"]]


def test_a_forest_s_votes_get_scikit_learn_s_scores_though_they_tie_are_zero_and_lie_on_bin_edges(results):
    random = np.random.default_rng(0)
    labels = random.integers(3, size=400)
    votes = np.array([random.multinomial(10, 0.15 + 0.55 * np.eye(3)[label]) for label in labels])
    votes[votes[np.arange(400), labels] == 0] = [3, 3, 4]
    p = votes / 10
    frame = pd.DataFrame({f"P:{name.upper()}": p[:, "abc".index(name)] for name in "cab"})
    frame["label"] = np.array(list("abc"))[labels]
    imported(results, frame.assign(dataset="D", algorithm="Forest", seed=0, split="test", environment="e"))
    gaps = pd.Series((p.argmax(1) == labels) - p.max(1)).groupby(votes.max(1)).sum()
    expected = {
        "acc": 100 * metrics.accuracy_score(labels, p.argmax(1)),
        "auroc": 100 * metrics.roc_auc_score(labels, p, multi_class="ovr"),
        "f1": 100 * metrics.f1_score(labels, p.argmax(1), average="macro"),
        "nll": metrics.log_loss(labels, p),
        "brier": metrics.brier_score_loss(labels, p),
        "ece": 100 * gaps.abs().sum() / 400,
    }
    for name, value in expected.items():
        assert cell(results, "Forest", f"ood_test/{name}", "--row", name)["mean"] == pytest.approx(value, rel=1e-9)
    assert cell(results, "Forest", "ood_test/ece", "--ece-bins", "20")["mean"] == pytest.approx(expected["ece"])
    assert (votes == 0).any() and "infinite" not in table(results, "--row", "nll")


def with_zeros(seeds, rows):
    """In those seeds, the true class of those rows has the probability zero."""
    frame = predictions(rows=slice(None))
    wrong = frame.seed.isin(seeds) & frame.id.isin(rows)
    frame.loc[wrong, ["p:0", "p:1"]] = np.eye(2)[1 - frame.label[wrong]]
    return frame


def test_one_seed_s_zero_makes_the_nll_infinite_and_not_the_mean_of_the_others(results):
    imported(results, with_zeros([1], TEST[:1]))
    found = exported(results, "tiny", "other", "--row", "ood_test/nll", "--temperature", "--calibrate", "isotonic")
    lacking = {each["algorithm"] for each in found["cells"] if each["mean"] is None}
    assert lacking == {"Trees", "Trees + temperature"} == {c["algorithm"] for c in found["cells"] if c["infinite"]}
    assert table(results, "other", "--row", "ood_test/nll", "--format", "csv").strip().endswith("True")
    assert lacking.isdisjoint(each["algorithm"] for each in found["comparisons"])
    assert "infinite" in table(results, "other", "--row", "ood_test/nll", "--format", "markdown").splitlines()[2]
    scores = analysis.load("other", results.root).query("metric == 'nll' and split == 'ood_test'")
    assert np.isinf(scores.value).tolist() == [False, True, False]


def test_an_ensemble_whose_nll_rests_on_one_member_has_no_spread_and_no_test(results):
    imported(results, frame := with_zeros([0, 1], TEST[:1]))
    found = exported(results, "tiny", "other", "--row", "ood_test/nll", "--ensemble", "--intervals")
    mean = frame.query("split == 'ood_test'").groupby("id")[["label", "p:1"]].mean()
    ensemble = found["cells"][-1]
    assert (ensemble["mean"], ensemble["std"]) == (pytest.approx(metrics.log_loss(mean.label, mean["p:1"])), None)
    assert [each["algorithm"] for each in found["comparisons"]] == ["ERM + ensemble"]


@pytest.mark.parametrize("votes", [3, 40])
def test_scaling_keeps_zeros_and_minimises_the_nll_or_where_that_is_infinite_the_brier_score(results, votes):
    labels = np.random.default_rng(0).integers(3, size=400)
    chances = np.random.default_rng(1).dirichlet([1, 1, 1], 400) * 0.8 + 0.2 * np.eye(3)[labels]
    p = np.random.default_rng(2).multinomial(votes, chances) / votes
    assert p[np.arange(200), labels[:200]].all() == (votes == 40)
    frame = pd.DataFrame(p).add_prefix("p:").assign(label=labels, split=np.repeat(["val", "test"], 200))
    imported(results, frame.assign(dataset="D", algorithm="Forest", seed=0, environment="e"))
    loss = metrics.brier_score_loss if votes == 3 else metrics.log_loss

    def raised(p, powers, biases=0):
        return (p := np.where(p > 0, p**powers * np.exp(biases), 0)) / p.sum(axis=1, keepdims=True)

    def with_prior(moved):
        return 200 * loss(labels[:200], raised(p[:200], power * (1 + moved[:3]), moved[3:])) + moved @ moved / 2

    power = optimize.minimize_scalar(lambda power: loss(labels[:200], raised(p[:200], power)), bounds=(0.05, 20)).x
    moved = optimize.minimize(with_prior, np.zeros(6), bounds=[(-1, None)] * 3 + [(None, None)] * 3).x
    scaled, vector = raised(p[200:], power).round(10), raised(p[200:], power * (1 + moved[:3]), moved[3:])
    found = exported(results, "--row=ood_test/brier", "--row=ood_test/auroc", "--temperature", "--calibrate=vector")
    expected = [
        metrics.brier_score_loss(labels[200:], scaled),
        100 * metrics.roc_auc_score(labels[200:], scaled, multi_class="ovr"),
        metrics.brier_score_loss(labels[200:], vector),
    ]
    assert (p == 0).any() and [each["mean"] for each in found["cells"][2:5]] == pytest.approx(expected, rel=1e-4)


def test_the_order_of_rows_and_columns_and_the_way_of_saving_change_no_key(results, tmp_path):
    frame = predictions()
    keys = imported(results, frame).keys
    assert imported(results, frame.sample(frac=1, random_state=0)[frame.columns[::-1]], index=True).keys == keys
    assert imported(results, frame.rename(columns=str.upper), sep=";", decimal=",", encoding="utf-8-sig").keys == keys
    assert imported(results, frame.assign(id=frame.id.astype(str).replace("200", "2e+02"))).keys == keys
    assert imported(results, frame.astype({"id": float, "label": float, "seed": float})).keys == keys
    frame.astype({"algorithm": "category"}).to_parquet(path := tmp_path / "p.parquet")
    assert import_predictions(path, "other", results).keys == keys


def test_one_file_may_hold_logits_and_probabilities_and_datasets_with_other_classes(results):
    frame = predictions([0])
    frame.loc[0, ["p:0", "p:1"]] = np.eye(2)[frame.label[0]]
    with np.errstate(divide="ignore"):
        logits = frame.assign(algorithm="Net", **{f"logit:{n}": np.log(frame[f"p:{n}"]) + 5 for n in "01"})
    pets = frame.rename(columns={"p:0": "p:dog", "p:1": "p:cat"}).assign(dataset="Pets")
    pets["label"] = pets.label.map({0: "dog", 1: "cat"})
    imported(results, pd.concat([frame, logits.drop(columns=["p:0", "p:1"]), pets]))
    found = [each["mean"] for each in exported(results, "--row", "nll")["cells"]]
    assert found == pytest.approx([metrics.log_loss(frame.label, frame["p:1"])] * 3)


def changed(frame, column, value):
    frame = frame.astype({column: object})
    frame.loc[5, column] = value
    return frame


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda f: f.drop(columns="seed"), "has no column seed"),
        (lambda f: f.rename(columns={"p:0": "p0", "p:1": "p1"}), "needs a column for each class"),
        (lambda f: f.drop(columns="p:0"), "its only class column"),
        (lambda f: f.rename(columns=lambda name: name.replace("p:", "logit:")), "so they are probabilities"),
        (lambda f: f.iloc[:0], "no predictions below its header"),
        (lambda f: changed(f, "p:1", ""), "line 7: p:1 is empty"),
        (lambda f: changed(f, "p:1", "high"), "line 7: 'high' in p:1 is not a number"),
        (lambda f: changed(f, "p:1", -2.5), "line 7: p:1 is -2.5"),
        (lambda f: changed(changed(f, "p:1", 0.4), "p:0", 0.4), "line 7: its probabilities sum to 0.8"),
        (lambda f: changed(f, "label", 2), "line 7: the label '2' has no column"),
        (lambda f: changed(f, "seed", "best"), "line 7: the seed 'best'"),
        (lambda f: changed(f, "seed", -1), "line 7: the seed '-1'"),
        (lambda f: changed(f, "split", "id_test"), "line 7: the split 'id_test'"),
        (lambda f: changed(f, "id", ""), "line 7: it has no id"),
        (lambda f: changed(f, "id", 200), "line 7: Mine Trees, seed 0 already has the id '200'"),
        (lambda f: changed(f, "environment", "d"), "only one of .* has rows of ood_test d"),
        (lambda f: pd.concat([f, f.assign(split="id_valid")]), "in both ood_test and id_valid"),
        (lambda f: pd.concat([f.assign(split="train"), f[::2].assign(split="val")]), "in both id_valid and id_train"),
        (lambda f: f.assign(held_out="a"), "held_out is 'a', but its run is tested on c"),
        (lambda f: pd.concat([f, predictions([0], "Other", TEST[1:])]), r"1 that Other lacks|1 of Trees that it lacks"),
    ],
)
def test_a_bad_file_is_refused_with_its_place_and_leaves_nothing(results, edit, message):
    before = results.started_keys()
    with pytest.raises((InputError, ResultsError), match=message):
        imported(results, edit(predictions()))
    assert (results.started_keys(), results.launches("other")) == (before, [])


def test_equal_seed_numbers_are_not_pairs_and_the_caption_claims_no_training(results):
    imported(results, predictions().sample(frac=1, random_state=0))
    found = exported(results, "tiny", "other", "--row", "ood_test/nll")
    (erm, trees), [comparison] = found["cells"], found["comparisons"]
    welch = stats.ttest_ind(values(trees), values(erm), equal_var=False)
    assert (comparison["p"], *comparison["interval"]) == pytest.approx((welch.pvalue, *welch.confidence_interval()))
    assert comparison["by_seed"] == {}
    assert ") and other (Trees): mean" in found["caption"]
    assert "Welch" in found["caption"]
    for claim in ("Batches are drawn", "All runs are scored"):
        assert f"In tiny: {claim}" in found["caption"]
    alone = table(results, "other")
    assert [word for word in ("Batches", "step", "validation") if word in alone] == []


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (predictions().drop(index=250), r"seed 2 .* 1 of ERM that it lacks \('250'\)"),
        (predictions().eval("id = id - 200"), "100 that ERM lacks"),
        (predictions().eval("label = 1 - label"), "100 with another label"),
        (predictions().assign(environment="night"), "the environments 'night', and ERM has 'c'"),
        (predictions(rows=TEST[1:]).drop(columns="id"), r"it has \d+ examples of '[01]', and ERM has"),
    ],
)
def test_a_comparison_on_other_examples_is_refused(results, frame, message):
    imported(results, frame)
    for names in (["tiny", "other"], ["other", "tiny"]):
        with pytest.raises(ResultsError, match=message):
            table(results, *names)


def test_other_validation_examples_are_shown_untested(results):
    imported(results, predictions(rows=slice(None)).drop(columns="id"))
    found = exported(results, "tiny", "other", "--row", "id_valid/acc", "--row", "ood_test/acc")
    assert [each["split"] for each in found["comparisons"]] == ["ood_test"]
    assert "Mine Trees and ERM in ID-Valid" in " ".join(found["warnings"])


def test_without_ids_only_an_order_that_mixes_the_classes_allows_a_comparison(results):
    def found(frame, *names):
        imported(results, frame)
        return exported(results, *names, "--row", "ood_test/nll", "--intervals")

    frame = predictions(rows=slice(None))
    with_ids = found(frame, "tiny", "other")["comparisons"]
    assert found(frame.drop(columns="id"), "tiny", "other")["comparisons"] == with_ids != []
    shuffled = found(frame.drop(columns="id").sample(frac=1, random_state=0), "tiny", "other")
    both = pd.concat([frame, predictions(algorithm="Net", rows=slice(None))]).drop(columns="id")
    for each in (shuffled, found(both.sort_values("label", kind="stable"), "other")):
        assert each["comparisons"] == [] == each["verdicts"]
        assert "without ids" in (said := " ".join(each["warnings"])) and "different examples" not in said
    own = exported(results, "other", "--temperature", "--row", "ood_test/nll")["comparisons"]
    assert [each["algorithm"] for each in own] == ["Trees + temperature"]


def test_seeds_that_each_numbered_their_own_sorted_examples_make_no_ensemble(results):
    frame = predictions().sort_values(["seed", "label"])
    imported(results, frame.assign(id=np.tile(np.arange(100), 3)))
    assert "Trees + ensemble" in table(results, "--ensemble")
    frame = frame.sample(frac=1, random_state=0).sort_values(["seed", "label"])
    imported(results, frame.assign(id=np.tile(np.arange(100), 3)))
    with pytest.raises(ResultsError, match="one id may stand for different inputs"):
        table(results, "--ensemble")


def test_worst_groups_are_not_compared_if_the_groups_are_others(results):
    def compared(groups):
        net = predictions(algorithm="Net").assign(group=groups)
        imported(results, pd.concat([predictions().assign(group=lambda f: f.id % 2), net]))
        return [each["scope"] for each in exported(results, "--row=acc", "--row=ood_test/worst/acc")["comparisons"]]

    assert compared(lambda f: np.where(f.id % 2, "a", "b")) == [None, "worst group"]
    assert compared(lambda f: f.id % 5) == [None]
    assert "Net and Trees in the groups of OOD-Test" in flat(table(results))


def test_one_seed_is_not_tested_and_identical_seeds_are_one_fixed_model(results):
    def comparisons(*arguments):
        return exported(results, *arguments, "--row", "ood_test/nll")["comparisons"]

    imported(results, predictions([0]))
    assert [each["p"] for each in comparisons("tiny", "other")] == [None]
    assert "cannot be tested" in flat(table(results, "tiny", "other"))

    imported(results, predictions(range(9), noise=0, rows=slice(None)))
    erm, trees = (cell(results, name, "ood_test/nll", "tiny", "other", "--row", "nll") for name in ("ERM", "Trees"))
    [comparison] = comparisons("tiny", "other")
    assert comparison["p"] == pytest.approx(stats.ttest_1samp(values(erm), trees["mean"]).pvalue)
    assert "one fixed model" in flat(table(results, "other"))
    assert [each["p"] for each in comparisons("other", "--temperature")] == [None]

    imported(results, pd.concat([predictions([0, 1]), *(predictions([1]).assign(seed=seed) for seed in (2, 3, 4))]))
    assert [each["n"] for each in comparisons("tiny", "other")] == [2]


def test_test_rows_alone_follow_a_sweep_that_holds_out_each_environment(tmp_path):
    text = arrays_sweep(tmp_path, INPUTS, LABELS, ENVIRONMENTS).replace("[c]", "each")
    frame, results = predictions(rows=slice(None)).assign(split="ood_test"), Results(tmp_path / "results")
    imported(results, frame, "early")
    train(tmp_path, text, "seeds=[0, 1]")
    with pytest.raises(ResultsError, match="a column held_out"):
        table(results, "tiny", "early")
    assert imported(results, frame).keys == imported(results, frame.assign(held_out=frame.environment)).keys
    comparisons = exported(results, "tiny", "other", "--row", "ood_test/acc")["comparisons"]
    assert [each["held_out"] for each in comparisons] == ["a", "b", "c", "Average"]


def test_groups_give_the_worst_group(results):
    frame = predictions([0]).assign(group=lambda f: np.where(f.id % 3, "water", "land"))
    imported(results, frame)
    right = ((frame["p:1"] > 0.5) == frame.label).groupby([frame.label, frame.group]).mean()
    [worst] = exported(results, "--row", "ood_test/worst/acc")["cells"]
    assert worst["mean"] == pytest.approx(100 * right.min())


def test_importing_again_keeps_the_earlier_import_repairs_damage_and_takes_no_trained_name(results):
    first, before = imported(results, predictions()), table(results)
    imported(results, predictions(noise=2))
    assert table(results) != before == table(results, "other", "--launch", first.id)
    (results.run_folder(first.runs[0].key) / "predictions.npz").write_bytes(b"")
    imported(results, predictions())
    assert (table(results), len(results.launches("other"))) == (before, 2)
    assert results.damaged_file(first.runs[0].key) is None
    with pytest.raises(InputError, match="which was trained"):
        imported(results, predictions(), "tiny")


def test_the_commands_the_report_and_the_mirror(results, tmp_path):
    predictions(rows=slice(None)).to_csv(tmp_path / "p.csv")
    assert "OOD-Test ECE" in shiftsweep("import", "predictions", "p.csv", "--name", "other", cwd=tmp_path).stdout
    assert "3 runs: 3 imported" in shiftsweep("status", cwd=tmp_path).stderr
    write_report(results, choose_launches(results, ["other", "tiny"]), View(floors=True), tmp_path / "report")
    assert "Trees + temperature" in (tmp_path / "report" / "index.html").read_text()
    assert list((tmp_path / "report" / "figures").glob("*reliability*"))
    Mirror(results, uri := tracking_uri(results), "other", lambda: None).sync()
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("other").experiment_id], "tags.role = 'reported'")
    mirrored = sorted(100 * run.data.metrics["ood_test/acc"] for run in runs)
    assert mirrored == pytest.approx(sorted(values(cell(results, "Trees", "ood_test/acc"))))
