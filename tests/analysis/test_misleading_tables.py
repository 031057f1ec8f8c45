"""Sweeps whose table could be believed and be wrong. Each gives the right one, or is refused."""

import json
import re
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support import REPOSITORY, TINY, arrays_sweep, blobs, flat, jobs_of, plan, train
from table_support import cell, edit_record, invented, notes_of, said, table, warnings_of

from shiftsweep import analysis
from shiftsweep.datasets.core.errors import InputError
from shiftsweep.trainables.store.files import ResultsError
from shiftsweep.trainables.store.layout import RunFile
from shiftsweep.trainables.store.results import Results

FEWER = TINY + "  Fewer: {use: ERM, train_envs: [0, 15, 30]}\n"


def as_json(results, *arguments):
    return json.loads(table(results, "--format", "json", "--compare", *arguments))


def test_algorithms_that_would_be_tested_on_different_environments_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"ERM on 75 and Fewer on 45, 60, 75. Set `test_envs`"):
        plan(tmp_path, FEWER)
    assert {tuple(run.spec.test_envs) for run in plan(tmp_path, FEWER, "test_envs=[75]")} == {("75",)}


@pytest.mark.parametrize("difference", ["train_envs: [0, 15, 30]", "valid_fraction: 0.5"])
def test_id_rows_on_different_examples_are_said_to_be_and_never_tested(tmp_path, difference):
    text = TINY + f"  Other: {{use: ERM, {difference}}}"
    results = invented(tmp_path, [70, 80, 71, 81.1, 72, 82], "seeds=[0, 1, 2]", "test_envs=[75]", text=text)
    shown = as_json(results, "--row", "id_valid/acc", "--row", "ood_test/acc")
    assert [found["split"] for found in shown["comparisons"]] == ["ood_test"]
    assert said(results, "other_examples")["pairs"] == [
        ("RotatedDigits Other", "ERM", [("id_train", False), ("id_valid", False)])
    ]
    assert said(results, "runs_differ")["settings"] == [difference.partition(":")[0]]


def test_a_grid_over_train_envs_names_its_test_environments_or_is_refused(tmp_path):
    grid = "train_envs={grid_search: [[0, 15, 30, 45], [0, 15, 30]]}"
    results = invented(tmp_path, [70, 60], grid)
    assert said(results, "runs_differ")["settings"] == ["test_envs"]
    assert [envs for _, envs in said(results, "other_test_envs")["tested"]] == [("60", "75"), ("45", "60", "75")]
    with pytest.raises(InputError, match="same test_envs"):
        plan(tmp_path, TINY + "  IRMv1: {}", f"algorithms.IRMv1.{grid}")


def test_what_one_column_fixes_and_the_other_searches_is_named_as_a_difference(tmp_path):
    text = TINY + "  IRMv1: {lr: 0.5, model: {depth: 4}, valid_fraction: 0}"
    grids = ("algorithms.ERM.lr={grid_search: [1, 2]}", "algorithms.ERM.model={width: {grid_search: [16]}}")
    results = invented(tmp_path, [70, 60, 50], *grids, text=text)
    assert said(results, "runs_differ")["settings"] == ["model.depth", "lr", "valid_fraction"]


def test_a_column_without_a_validation_split_has_its_environments_shown(tmp_path):
    results, _ = train(tmp_path, TINY + "  All: {use: ERM, valid_fraction: 0}")
    assert "ID-Valid Acc, 15" in table(results, "--environments")


def test_a_stored_launch_with_different_test_environments_gets_no_verdict(tmp_path):
    results = invented(tmp_path, [70, 80, 71, 81.1, 72, 82], "seeds=[0, 1, 2]", "test_envs=[75]", text=FEWER)
    for run in results.launches()[-1].runs[1::2]:
        edit_record(results, run.key, spec=results.record(run.key).spec.to_json() | {"test_envs": ["45", "60", "75"]})
    assert as_json(results)["comparisons"] == []
    assert "OOD-Test." in as_json(results)["notes"][0]


@pytest.mark.parametrize(
    "rule", ["stop={metric: ood_test/acc, above: 0.5}", "best={grid_search: [null, ood_test/ece]}"]
)
def test_a_choice_among_steps_that_the_test_set_chose_is_called_an_oracle(tmp_path, rule):
    count = 4 if "grid" in rule else 2
    results = invented(tmp_path, [90, 60, 60, 60][:count], rule, "lr={grid_search: [1, 2]}")
    assert "settings" in said(results, "oracle")["chosen"]
    assert said(results, "chosen_on")["settings"] == ["test"]


def test_among_settings_that_all_fall_short_the_better_is_shown(tmp_path):
    values = [("step_limit", 11), ("step_limit", 71)]
    results = invented(tmp_path, values, "stop={metric: id_valid/acc, above: 0.9}", "lr={grid_search: [1e-6, 1e-2]}")
    assert cell(results, "ERM", "ood_test/acc")["short"]["mean"] == pytest.approx(71)


def test_a_setting_with_no_score_ranks_last_and_the_caption_says_that_seeds_counted(tmp_path):
    results = invented(tmp_path, [None, 70, None, ("diverged", None)], "seeds=[0, 1]", "lr={grid_search: [1, 2]}")
    assert cell(results, "ERM", "ood_test/acc")["mean"] == 70
    assert "ranked_by_seeds" in {each.code for each in notes_of(results)}


def test_no_default_reads_the_test_set(tmp_path):
    [run] = plan(tmp_path, TINY, "stop={above: 0.9}")
    assert run.spec.settings.stop.metric == "id_valid/acc"


def test_the_collapse_of_irm_is_found_and_only_test_rows_are_tested():
    comparisons = as_json(Results(REPOSITORY / "docs" / "results"), "penalty-weight")["comparisons"]
    assert {found["split"] for found in comparisons} == {"ood_test"}
    [fall] = [found for found in comparisons if round(found["mean"]) == -61]
    assert fall["holds"]
    assert all(
        re.match("significantly|.*after correction", each["sentence"]) for each in comparisons if each["p"] < 0.05
    )


def test_overrides_are_named_and_the_earlier_launch_can_be_shown(tmp_path, caplog):
    invented(tmp_path, [70])
    results = invented(tmp_path, [11], "max_steps=1", "datasets.RotatedDigits.lr=5", "resources.gpu=0")
    assert "tiny, launched with --set max_steps=1 --set datasets.RotatedDigits.lr=5: " in flat(table(results))
    [earlier] = re.findall(r"^  (\w{8})  ", caplog.text, re.M)
    assert cell(results, "ERM", "ood_test/acc", "--launch", earlier)["mean"] == 70
    frame = analysis.table(results=results.root, launch=earlier)
    assert (frame["mean"][0], "--set" in frame.attrs["caption"]) == (70, False)
    assert re.search(f"(?s){earlier}.*--set max_steps=1", table(results, "--launch", "list"))
    with pytest.raises(ResultsError, match=f"(?s){earlier}.*--set max_steps=1"):
        table(results, "--launch", "none")


def test_a_shift_study_and_other_datasets_each_keep_their_rows(tmp_path):
    shifts = "  A: {use: MNISTShifts, test_envs: [rotate-15]}\n  B: {use: MNISTShifts, test_envs: [rotate-30]}\n"
    held_out = "  Each: {use: RotatedDigits, train_envs: [0, 15], test_envs: each}\n"
    results = invented(
        tmp_path, [61, 62, 50, 52, 63], text=TINY.replace("datasets:\n", f"datasets:\n{shifts}{held_out}")
    )
    for run in results.launches()[-1].runs[:2]:
        shift = {"kind": "rotation", "name": "rotation", "generated": False, "severity": 1, "standard": True}
        edit_record(results, run.key, shifts=dict.fromkeys(results.record(run.key).spec.test_envs, shift))
    expected = ["rotation 61.0", "rotation 62.0", "OOD-Test Acc 63.0", "environment 0 15 Average"]
    assert [text for text in expected if text not in flat(table(results))] == []


def test_the_table_says_when_a_constant_guess_would_win(tmp_path):
    inputs, labels, environments = blobs(600)
    labels[400:] = np.arange(200) < 13
    inputs[400:] = np.random.default_rng(1).normal(size=(200, 4)) + labels[400:, None]
    results, [record] = train(tmp_path, arrays_sweep(tmp_path, inputs, labels, environments))
    assert 60 < cell(results, "ERM", "ood_test/acc")["mean"] < 93.5
    expected = ["Mine: always answering '0' scores 93.5% on OOD-Test, no less than ERM."]
    assert as_json(results)["warnings"] == expected
    # A stored record without the counts has them in its labels.
    del record["class_counts"]
    results.run_file(record["key"], RunFile.RECORD).write_text(json.dumps(record))
    assert as_json(results)["warnings"] == expected
    assert as_json(train(tmp_path, arrays_sweep(tmp_path, *blobs()))[0])["warnings"] == []


def test_test_classes_that_never_train_are_counted_and_refused_if_all_are(tmp_path):
    inputs, labels, environments = blobs()
    labels[-25:] = 7
    results, _ = train(tmp_path, arrays_sweep(tmp_path, inputs, labels, environments))
    assert said(results, "untrained_classes")["shares"] == [(25.0, "c", ("7",))]
    labels[200:] = 7
    with pytest.raises(InputError, match=r"no class of the test environments \(7\) is among those that train \(0, 1\)"):
        jobs_of(tmp_path, arrays_sweep(tmp_path, inputs, labels, environments))


@pytest.mark.parametrize(
    "override",
    ["model={use: resnet18, freeze: true}", "epochs=10", "l1=0.1", "min_steps=5", "model=resnet34", "dropout=0.1"],
)
def test_another_word_is_never_offered_as_a_near_miss(tmp_path, override):
    with pytest.raises(InputError, match="unknown") as refusal:
        plan(tmp_path, TINY, override)
    assert "did you mean" not in str(refusal.value)


SPLITS = st.sampled_from(["id_valid", "id_valid", "ood_test"])
METRICS = st.builds("{}/{}".format, SPLITS, st.sampled_from(["acc", "ece", "nll"]))
STOPS = st.fixed_dictionaries({"above": st.sampled_from([0.6, 0.8])}, optional={"metric": SPLITS.map("{}/acc".format)})
RULES = st.sampled_from([{"stop": None, "best": None}]) | st.builds(dict, stop=STOPS, best=st.none())
RULES |= st.builds(dict, stop=st.none(), best=METRICS)
RULES |= st.builds(dict, stop=STOPS.map(lambda stop: {"grid_search": [None, stop]}), best=st.none())
BLOCKS = st.fixed_dictionaries(
    {"use": st.sampled_from(["ERM", "IRMv1"])},
    optional={
        "train_envs": st.sampled_from([["a"], ["a", "b"], {"grid_search": [["a"], ["b"]]}]),
        "valid_fraction": st.just(0.4),
        "lr": st.just({"grid_search": [1e-4, 0.03, 0.3]}),
    },
).flatmap(lambda block: st.just(block) | RULES.map(lambda rule: block | rule))
SWEEPS = st.fixed_dictionaries(
    {
        "seeds": st.just([0, 1]),
        "defaults": RULES.map(
            lambda rule: rule | {"model": {"use": "mlp", "width": 4}, "max_steps": 8, "eval_every": 2}
        ),
        "datasets": st.sampled_from([{"test_envs": ["c"]}, {"test_envs": ["c"]}, {"train_envs": ["a", "b"]}]).map(
            lambda roles: {"Mine": {"use": "Arrays", "path": "a.npz"} | roles}
        ),
        "algorithms": st.fixed_dictionaries({"First": BLOCKS, "Second": BLOCKS}),
    },
    optional={"select": st.none() | METRICS},
)


@mock.patch("os.fsync", lambda file: None)  # It would wait for the disk after each of some 3,000 files.
@settings(max_examples=60)
@given(SWEEPS)
def test_in_any_sweep_compared_columns_share_test_examples_and_test_labels_steer_only_what_the_caption_says(sweep):
    inputs, labels, environments = blobs(120)
    outcomes = []
    for test_labels in (labels[80:], 1 - labels[80:]):
        with tempfile.TemporaryDirectory() as folder:
            arrays_sweep(folder, inputs, np.r_[labels[:80], test_labels], environments)
            try:
                results, _ = train(Path(folder), yaml.safe_dump(sweep))
            except InputError as refusal:
                assert "same test_envs" in str(refusal)
                return
            outcomes.append(shown := as_json(results))
            tested = {}
            for found in shown["cells"]:
                for run in found["runs"]:
                    saved = results.predictions(run["key"], ending="labels")
                    examples = {name: saved[name].tolist() for name in saved if name.startswith("ood_test")}
                    assert tested.setdefault((found["dataset"], run["seed"]), examples) == examples

    def choices(shown):
        runs = [[*found["runs"], *(found["short"] or {"runs": []})["runs"]] for found in shown["cells"]]
        steps = [sorted((run["seed"], run["step"]) for run in by_seed) for by_seed in runs]
        return [found["setting"] for found in shown["cells"]], steps

    (first_settings, first_steps), (second_settings, second_steps) = map(choices, outcomes)
    for shown in outcomes:
        if first_settings != second_settings:
            assert re.search("Oracle selection: test data chose the (steps and )?settings", " ".join(shown["warnings"]))
        if first_steps != second_steps:
            assert any(warning.startswith("Oracle selection") for warning in shown["warnings"])


def test_no_difference_is_not_said_of_a_column_that_could_not_be_tested(tmp_path):
    text = TINY + "  IRMv1: {}\n  CORAL: {}"
    results = invented(tmp_path, [60, 61, 90, 62, 60, ("diverged", 0), 61, 63, None], "seeds=[0, 1, 2]", text=text)
    [verdict, _] = [each for each in notes_of(results) if each.code == "verdict"]
    assert {gap.method: gap.outcome for gap in verdict.values["gaps"]} == {
        "IRMv1": "not significant",
        "CORAL": "one seed",
    }
    assert "is ruled out for IRMv1. CORAL: +30.0, not tested" in flat(table(results))


def test_an_average_s_accuracy_is_not_tested_against_its_own_scaled_copy(tmp_path):
    results, _ = train(
        tmp_path, TINY, "seeds=[0, 1]", "train_envs=[0, 15]", "test_envs=each", "lr={grid_search: [1e-2, 2e-2]}"
    )
    comparisons = as_json(results, "--baseline", "ERM + temperature")["comparisons"]
    assert [each["metric"] for each in comparisons] == ["ece"] * 3


def test_a_run_that_is_scored_within_its_warm_up_does_not_pass_for_the_method(tmp_path):
    text = TINY + "  Fishr: {warmup_steps: 1500}\n  EQRM: {warmup_steps: 19}\n  PAIR: {warmup_steps: 20}"
    results = invented(tmp_path, [60] * 8, "train_envs=[0, 15, 30]", "seeds=[0, 1]", text=text)
    marked = [name for name in ("ERM", "Fishr", "EQRM", "PAIR") if cell(results, name, "ood_test/acc")["in_warmup"]]
    assert marked == ["Fishr", "PAIR"]
    printed = flat(table(results, "--row", "ood_test/acc"))
    assert "60.0 ± 0.0 60.0 ± 0.0 [warm-up] 60.0 ± 0.0 60.0 ± 0.0 [warm-up]" in printed
    assert warnings_of(results)["warmup"].values["names"] == ["Fishr", "PAIR"]


def test_many_columns_that_lack_the_same_seed_share_one_note(tmp_path):
    text = TINY + "".join(f"  Other{number}: {{use: ERM, l2: {number + 1}}}\n" for number in range(13))
    train(tmp_path, text, "max_steps=1")
    sweep_plan, _ = jobs_of(tmp_path, text, "max_steps=1", "seeds=[0, 1]")
    [lost] = [each for each in notes_of(sweep_plan.results) if each.code == "lost_seeds"]
    assert (len(lost.columns), lost.values["names"]) == (14, ["RotatedDigits"])
