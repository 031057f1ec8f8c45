"""Tables of runs that adapt to test inputs, train nothing, or predict among fewer classes."""

import json

import pytest
from command_line import CommandLine
from support import TINY, arrays_sweep, blobs, flat, train
from table_support import edit_record, invented, notes_of, table, warnings_of
from tiny_models import CLIP_SWEEP, clip_study

from shiftsweep.analysis.summary.runs import SeenInputs

T3A = "  T3A: {use: ERM, adapt: {use: t3a, supports: {grid_search: [1, 100]}}}\n"


def exported(results, *arguments):
    return json.loads(table(results, "--format", "json", "--compare", *arguments))


@pytest.mark.parametrize(
    ("fraction", "seen", "words"),
    [(0, SeenInputs.SCORED, "the scored test inputs"), (0.5, SeenInputs.SET_ASIDE, "that are not scored")],
)
def test_the_mark_says_which_inputs_were_seen(tmp_path, fraction, seen, words):
    text = arrays_sweep(tmp_path, *blobs()) + T3A
    results, _ = train(tmp_path, text, f"unlabelled_fraction={fraction}")
    marked = {(cell["algorithm"], cell["split"]) for cell in exported(results)["cells"] if cell["saw_test_inputs"]}
    assert marked == {("T3A", "ood_test")}
    assert warnings_of(results)["test_inputs"].values == {"seen": seen, "names": ["T3A"], "environments": []}
    [caption] = [line for line in table(results, "--format", "latex").splitlines() if line.startswith(r"\caption")]
    assert words in caption and words in flat(table(results))
    notes = {each.code: each.values for each in notes_of(results)}
    assert (notes["adapted"]["batch_size"], "derived" in notes) == (64, False)
    assert notes.get("part_of_test", {"share": 1})["share"] == 1 - fraction

    assert "hardly_adapted" not in warnings_of(results)
    for run in results.launches()[-1].runs[1:]:
        edit_record(results, run.key, kept_shares={"c": 0.005})
    assert warnings_of(results)["hardly_adapted"].values["names"] == ["T3A"]


def test_an_adapted_row_does_not_show_the_plain_row_s_training_scores_as_its_own(tmp_path):
    text = arrays_sweep(tmp_path, *blobs()).replace("[c]", "each") + "  T3A: {use: ERM, adapt: t3a}\n"
    results, _ = train(tmp_path, text)
    cells = exported(results, "--temperature", "--row", "acc")["cells"]
    empty = {(cell["algorithm"], cell["split"]) for cell in cells if cell["mean"] is None}
    assert empty == {("T3A", "id_train"), ("T3A + temperature", "id_train")}
    assert "adapted_id_train" in {each.code for each in notes_of(results, rows=["acc"])}
    assert "[0/1]" not in table(results, "--row", "acc")


@pytest.mark.parametrize("split", ["id_valid", "ood_test"])
def test_an_adapted_row_stays_on_the_checkpoint_of_the_plain_row(tmp_path, split):
    results, _ = train(tmp_path, arrays_sweep(tmp_path, *blobs()) + T3A, "lr={grid_search: [0.01, 0.02]}")
    # Adapted, the training that the plain row passes over would win.
    wanted = {("0.01", None): 0.6, ("0.02", None): 0.7, ("0.01", "1"): 0.99, ("0.02", "100"): 0.8}
    for run in results.launches()[-1].runs:
        accuracy, scores = (
            wanted.get((run.setting["lr"], run.setting.get("adapt.supports")), 0.5),
            results.record(run.key).scores,
        )
        edit_record(
            results,
            run.key,
            scores=scores | {split: {env: each | {"acc": accuracy} for env, each in scores[split].items()}},
        )
    plain, adapted = exported(results, "--select", f"{split}/acc", "--row", "ood_test/acc")["cells"]
    assert adapted["setting"] == {"lr": "0.02", "adapt.supports": "100"}
    assert results.record(adapted["runs"][0]["key"]).spec.parents == [plain["runs"][0]["key"]]


def test_the_first_setting_wins_a_tie_that_rounding_has_blurred(tmp_path):
    results, _ = train(tmp_path, TINY, "lr={grid_search: [0.01, 0.02]}")
    for run, accuracy in zip(results.launches()[-1].runs, (0.3, 0.1 + 0.2), strict=True):
        scores = results.record(run.key).scores
        valid = {env: each | {"acc": accuracy} for env, each in list(scores["id_valid"].items())[:1]}
        edit_record(results, run.key, scores=scores | {"id_valid": valid})
    assert exported(results, "--row", "ood_test/acc")["cells"][0]["setting"] == {"lr": "0.01"}


@pytest.mark.parametrize("setting", ["unlabelled_fraction=0.5", "test_classes=present"])
def test_scores_of_another_part_or_among_other_classes_are_not_compared(tmp_path, setting):
    invented(tmp_path, [60, 62, 64], "name=a", "seeds=[0, 1, 2]")
    results = invented(tmp_path, [90, 92, 95], "name=b", "seeds=[0, 1, 2]", setting, text=TINY.replace("ERM", "SD"))
    assert exported(results, "a", "b")["comparisons"] == []


def test_a_zero_shot_model_is_named_and_nothing_is_said_of_its_training(tmp_path):
    clip_study(tmp_path, absent=["dog"])
    methods = "  Zero-shot: {use: ERM, max_steps: 0}\n  Tuned: {use: ERM, best: id_valid/acc}\n"
    methods += "  Present: {use: ERM, max_steps: 0, test_classes: present}\n"
    results, _ = train(tmp_path, CLIP_SWEEP + methods, "seeds=[0, 1]")
    notes = {each.code: each.values for each in notes_of(results)}
    assert (notes["zero_shot"]["names"], notes["present_classes"]["names"]) == (["Zero-shot", "Present"], ["Present"])
    assert (notes["chosen_on"]["steps"], "frozen" in notes) == (["validation"], False)
    assert notes["runs_differ"]["settings"] == ["test_classes"]
    assert "CLIP Tiny (weights:" in flat(table(results))
    assert {each["algorithm"] for each in exported(results)["comparisons"]} == {"Tuned"}


def test_zero_shot_seeds_are_one_model_unless_they_refit_the_head(tmp_path):
    clip_study(tmp_path)
    methods = "  Zero-shot: {use: ERM}\n  DFR: {}\n"
    results, _ = train(tmp_path, CLIP_SWEEP + methods, "seeds=[0, 1]", "max_steps=0", "valid_fraction=0.4")
    assert [each.values["names"] for each in notes_of(results) if each.code == "zero_shot"] == [["Zero-shot"]]
    estimates = exported(results, "--estimates")["estimates"]
    assert {each["algorithm"] for each in estimates if each["agreement"] is not None} == {"DFR"}
    found = CommandLine(tmp_path)("estimate", "clip/Zero-shot", "pets/c", "--format", "json")
    assert json.loads(found.out)["agreement"] is None
