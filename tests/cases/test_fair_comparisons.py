"""No default gives one column of a table an advantage that its method has not earned."""

import json

import numpy as np
import pandas as pd
import pytest
from researcher import arrays, cells, command, own_code, planned, record, run, run_folder, table

from shiftsweep.trainables.algorithms import ALGORITHMS

DIGITS = {"RotatedDigits": {"train_envs": [0, 15, 30], "test_envs": [75]}}
NO_WEIGHT = {"penalty_weight": 0, "warmup_steps": 0, "reset_optimizer": False}
WITHOUT_PENALTY = dict.fromkeys(
    ["IRMv1", "CLOvE", "V-REx", "CORAL", "MMD", "Fishr", "SD", "SelfReg", "BIRM", "MMCE", "MCC"], NO_WEIGHT
) | {
    "IB-IRM": NO_WEIGHT | {"variance_weight": 0},
    "MIRO": NO_WEIGHT | {"random_start": True},
    "DANN": {"penalty_weight": 0, "discriminator_steps": 0},
    "CDANN": {"penalty_weight": 0, "discriminator_steps": 0},
    "CDAN": {"penalty_weight": 0, "discriminator_width": 8},
    "PseudoLabel": {"penalty_weight": 0},
    "GroupDRO": {"eta": 0},
    "LabelSmoothing": {"smoothing": 0},
    "Focal": {"gamma": 0},
    "RSC": {"example_share": 0},
    "ANDMask": {"agreement": 0},
    "EQRM": {"warmup_steps": 100},
    "PAIR": {"warmup_steps": 100},
}
NEVER_ERM = {"Mixup", "MLDG", "MTL", "SagNet", "ARM", "Fish", "IRMGame", "JTT", "DFR", "FixMatch"}
"""These change the batch, the network or the order of the updates, whatever their options."""


def sites(folder, kind, seed=0):
    """Two training sites of unequal sizes, so that the samplers differ."""
    random, size = np.random.default_rng(seed), 400
    label, site = random.integers(2, size=size), random.choice(["big", "small", "far"], size, p=[0.6, 0.15, 0.25])
    frame = pd.DataFrame(random.normal(size=(size, 3)) + label[:, None] * 0.8, columns=["x", "y", "z"])
    frame = frame.assign(label=label, environment=site)
    options = {"use": "Table", "path": "sites.csv", "test_envs": ["far"]}
    if kind == "grouped":
        frame["sex"] = np.where(random.random(size) < 0.8, label, 1 - label)
        options["columns"] = {"group": "sex"}
    if kind == "official":
        frame["split"] = np.where(site == "far", "test", random.choice(["train", "valid"], size, p=[0.7, 0.3]))
    frame.to_csv(folder / "sites.csv", index=False)
    return {"Sites": options}


@pytest.mark.parametrize("kind", ["plain", "grouped", "official"])
def test_any_algorithm_without_its_penalty_is_erm(tmp_path, kind):
    assert {"ERM", *WITHOUT_PENALTY, *NEVER_ERM} == ALGORITHMS.keys()
    own_code(tmp_path, "class Own(Penalized):\n    def penalty(self, step): return step.risks.max()")
    algorithms = {"ERM": {}, "Own": {"use": "own.py:Own", "penalty_weight": 0}} | WITHOUT_PENALTY
    run(tmp_path, sites(tmp_path, kind), algorithms, {"optimizer": "sgd"})
    logits = {run["algorithm"]: arrays(run_folder(tmp_path, run["algorithm"])) for run in planned(tmp_path)}
    logits = {name: found["ood_test/far/logits"] for name, found in logits.items()}
    assert logits.keys() - algorithms.keys() == ({"ERM (group_balanced)"} if kind == "grouped" else set())
    assert (logits["Own"] == logits["ERM"]).all()
    for name in WITHOUT_PENALTY:
        erm = "ERM (group_balanced)" if (kind, name) == ("grouped", "GroupDRO") else "ERM"
        np.testing.assert_allclose(logits[name], logits[erm], atol=1e-5, err_msg=name)


def test_where_a_benchmark_pools_erm_is_also_shown_with_the_sampler_of_the_methods(tmp_path):
    (tmp_path / "sweep.yaml").write_text("seeds: [0]\ndatasets: {Camelyon17: {}}\nalgorithms: {ERM: {}, CORAL: {}}")
    listed = command(tmp_path, "run", "sweep.yaml", "--dry-run")[0]
    assert listed.count("ERM (per_environment)") == listed.count("CORAL") == 1 and listed.count("ERM") == 2


@pytest.mark.parametrize(
    "algorithms",
    [
        {"ERM": {}, "GroupDRO": {"sampler": "group_balanced"}},
        {"ERM": {}, "GroupDRO": {}, "Resampled": {"use": "ERM", "sampler": "group_balanced"}},
        {"GroupDRO": {}, "IRMv1": {}},
    ],
)
def test_no_column_is_added_where_the_file_has_settled_the_samplers(tmp_path, algorithms):
    run(tmp_path, sites(tmp_path, "grouped"), algorithms)
    assert list(cells(tmp_path, "ood_test/acc")) == list(algorithms)


def test_the_added_erm_is_tuned_as_erm_is(tmp_path):
    algorithms = {"ERM": {"lr": {"loguniform": [1e-3, 0.1]}}, "GroupDRO": {}}
    run(
        tmp_path,
        sites(tmp_path, "grouped"),
        algorithms,
        num_samples=2,
        search={"scheduler": None},
        baseline="ERM (group_balanced)",
    )
    found = cells(tmp_path, "ood_test/acc")
    assert list(found) == ["ERM", "ERM (group_balanced)", "GroupDRO"]
    assert {each["baseline"] for each in table(tmp_path, "--compare")["comparisons"]} == {"ERM (group_balanced)"}
    assert "lr" in found["ERM (group_balanced)"]["setting"]


RATES = [0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1]


def best_rates(folder, algorithm, *metrics):
    found = [table(folder, "--select", "none", "--row", metric)["cells"] for metric in metrics]
    own = [[cell for cell in row if cell["algorithm"].startswith(algorithm)] for row in found]
    signs = [-1 if metric.endswith("ece") else 1 for metric in metrics]
    return [max(row, key=lambda cell: sign * cell["mean"])["setting"] for row, sign in zip(own, signs, strict=True)]


def test_the_metric_that_chooses_the_step_chooses_the_setting(tmp_path):
    algorithms = {"Worst": {"use": "ERM", "best": "id_valid/worst/acc"}, "Sure": {"use": "ERM", "best": "id_valid/ece"}}
    data, defaults = sites(tmp_path, "grouped", seed=2), {"lr": {"grid_search": RATES}}
    run(tmp_path, data, algorithms, defaults)
    by_own_metric = table(tmp_path, "--row", "ood_test/acc")
    run(tmp_path, data, algorithms, defaults, select="id_valid/acc")
    for cell, named in zip(by_own_metric["cells"], cells(tmp_path, "ood_test/acc").values(), strict=True):
        own, usual = best_rates(tmp_path, cell["algorithm"], algorithms[cell["algorithm"]]["best"], "id_valid/acc")
        assert (cell["setting"], named["setting"]) == (own, usual)
    assert own != usual
    assert "Settings of Sure were chosen by the mean over seeds of id_valid/ece" in by_own_metric["caption"]


def test_it_also_chooses_a_protocol_s_draw_a_search_s_winner_and_a_greedy_soup(tmp_path_factory):
    algorithms = {"ERM": {"best": "id_valid/ece", "lr": {"loguniform": [1e-5, 1]}}}
    for header in ({"protocol": "domainbed"}, {"search": {"scheduler": None}}, {"soups": "greedy"}):
        run(folder := tmp_path_factory.mktemp("each"), DIGITS, algorithms, num_samples=5, **header)
        tried = [run for run in planned(folder) if run["searching"] == ("search" in header) and "soup" not in run]
        scores = [record(folder / "results" / "runs" / run["key"])["scores"]["id_valid"].values() for run in tried]
        ece, acc = ([np.mean([env[metric] for env in each]) for each in scores] for metric in ("ece", "acc"))
        assert np.argmin(ece) != np.argmax(acc)
        shown, expected = cells(folder, "ood_test/acc")["ERM"], tried[np.argmin(ece)]
        assert shown["runs"][0]["key"] == expected["key"] or shown["setting"] == expected["setting"]
        assert all(run["soup"]["metric"] == "id_valid/ece" for run in planned(folder) if "soup" in run)


def test_a_protocol_s_own_draws_are_chosen_by_best_and_the_caption_says_so(tmp_path):
    algorithms = {"ERM": {"best": "id_valid/nll"}, "Plain": {"use": "ERM"}}
    sweep = {"protocol": "domainbed", "num_samples": 4, "datasets": sites(tmp_path, "plain"), "algorithms": algorithms}
    (tmp_path / "sweep.yaml").write_text(json.dumps(sweep))
    command(tmp_path, "run", "sweep.yaml", "--debug", "--no-mlflow", "--set", "max_steps=8", "--set", "model.width=4")
    shown = cells(tmp_path, "ood_test/acc")["ERM"]
    assert shown == cells(tmp_path, "ood_test/acc", "--select", "id_valid/nll")["ERM"]
    assert shown != cells(tmp_path, "ood_test/acc", "--select", "training-domain")["ERM"]
    caption = table(tmp_path)["caption"]
    assert "of ERM selects, among 4 draws, by id_valid/nll" in caption
    assert "of Plain selects, among 4 draws, by training-domain" in caption


def test_every_seed_of_swad_counts_whether_or_not_its_window_opened(tmp_path):
    swad = {"use": "ERM", "average": {"use": "swad", "every": 2, "n_converge": 2}}
    run(tmp_path, DIGITS, {"ERM": {}, "SWAD": swad}, {"lr": 0.04, "max_steps": 8}, seeds=[0, 1, 2, 3])
    records = [record(run_folder(tmp_path, "SWAD", seed)) for seed in range(4)]
    assert {"averaged_steps" in each for each in records} == {True, False}
    found = table(tmp_path, "--row", "ood_test/acc")
    erm, swad = found["cells"]
    assert swad["mean"] == pytest.approx(100 * np.mean([each["scores"]["ood_test"]["75"]["acc"] for each in records]))
    for stored, ours, theirs in zip(records, swad["runs"], erm["runs"], strict=True):
        assert "averaged_steps" in stored or ours["value"] == theirs["value"]
    assert any("window never opened" in warning for warning in found["warnings"])


def test_a_setting_of_swad_is_chosen_by_its_score_and_not_by_its_window(tmp_path):
    swad = {"average": {"use": "swad", "every": 2, "n_converge": 2}, "lr": {"grid_search": [0.02, 3]}}
    run(tmp_path, DIGITS, {"ERM": swad})
    assert ["averaged_steps" in record(run_folder(tmp_path, lr=lr)) for lr in (0.02, 3)] == [False, True]
    assert cells(tmp_path, "id_valid/acc")["ERM"]["setting"] == {"lr": "0.02"}


def test_the_protocol_s_draws_leave_ib_irm_able_to_learn(tmp_path):
    """The IRM penalty is held low, so that only the variance's weight is drawn."""
    algorithms = {"IB-IRM": {"penalty_weight": 0.1, "warmup_steps": 0}}
    defaults = {"model": {"use": "mlp", "width": 64}, "lr": 0.005, "batch_size": 32, "max_steps": 80, "eval_every": 80}
    run(tmp_path, DIGITS, algorithms, defaults, protocol="domainbed", num_samples=10)
    first, *drawn = [cell["mean"] for cell in table(tmp_path, "--select", "none", "--row", "id_valid/acc")["cells"]]
    assert first > 75 and np.median(drawn) > 75


def test_methods_that_read_batches_of_the_test_environment_are_marked(tmp_path):
    centred = "class Net(Network):\n    def outputs_from(self, x): return super().outputs_from(x - x.mean(0))\n"
    adapt = "class Own(ERM):\n    def adapt_network(self, shapes): return Net(shapes.network.body, shapes.network.head)"
    own_code(tmp_path, centred + adapt + "\nclass Plain(ERM): pass")
    algorithms = {"MTL": {}, "ARM": {"context_width": 2}, "Own": {"use": "own.py:Own"}}
    run(tmp_path, DIGITS, {"ERM": {}, "Plain": {"use": "own.py:Plain"}} | algorithms, {"max_steps": 2})
    marked = [name for name, cell in cells(tmp_path, "ood_test/acc").items() if cell["saw_test_inputs"]]
    assert marked == list(algorithms)
    assert command(tmp_path, "table", "--row", "ood_test/acc")[0].count("§") == len(algorithms) + 1


def test_half_of_the_validation_examples_is_not_tested_against_all_of_them(tmp_path):
    run(tmp_path, sites(tmp_path, "plain"), {"ERM": {}, "DFR": {}, "IRMv1": {}}, seeds=[0, 1, 2])
    found = table(tmp_path, "--row", "id_valid/acc", "--row", "ood_test/acc", "--compare")["comparisons"]
    tested = {(each["algorithm"], each["split"]) for each in found}
    assert tested == {("DFR", "ood_test"), ("IRMv1", "id_valid"), ("IRMv1", "ood_test")}


def test_members_that_the_oracle_chose_make_no_ensemble(tmp_path):
    run(tmp_path, sites(tmp_path, "plain"), {"ERM": {}}, protocol="domainbed", num_samples=2, seeds=[0, 1])
    assert "ERM + ensemble" in cells(tmp_path, "ood_test/acc", "--ensemble")
    assert "the oracle chose" in command(tmp_path, "table", "--select", "oracle", "--ensemble", status=2)[1]


@pytest.mark.parametrize(
    ("change", "named"),
    [({"device": "NVIDIA H100"}, "NVIDIA H100"), ({"torch": "2.0.1"}, "torch (2.0.1 and"), ({"ray": "1"}, None)],
)
def test_a_column_whose_seeds_were_trained_under_other_conditions_says_so(tmp_path, change, named):
    run(tmp_path, DIGITS, {"ERM": {}}, seeds=[0, 1])
    before, stored = table(tmp_path)["warnings"], record(folder := run_folder(tmp_path, seed=1))
    (stored["provenance"] if "device" in change else stored["provenance"]["versions"]).update(change)
    (folder / "record.json").write_text(json.dumps(stored))
    added = [warning for warning in table(tmp_path)["warnings"] if warning not in before]
    assert [named in warning for warning in added] == [True] * bool(named)
