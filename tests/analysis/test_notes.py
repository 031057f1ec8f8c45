"""Notes as data: their codes, levels, columns and values, and the table of templates."""

import ast
import inspect
import json
from string import Formatter

import pytest
from support import REPOSITORY, TINY
from table_support import edit_record, invented, notes_of, warnings_of

from shiftsweep.analysis.render.wording import ADVICE, CAPTION, DETAILS, SETTINGS, TEMPLATES, WARNINGS, worded
from shiftsweep.analysis.summary.cells import Lost
from shiftsweep.analysis.summary.notes import Level, across_sweeps, note
from shiftsweep.analysis.summary.runs import RunState
from shiftsweep.analysis.summary.summarize import View, summarize
from shiftsweep.trainables.store.results import Results

ADDED_VALUES = {"note": set(), "naming": {"names"}, "per_column": {"each"}}
TWO = TINY + "  CORAL: {}\n"


def test_each_note_has_a_template_that_takes_its_values():
    """Read from the source, since a note that is rare would otherwise break only a user's table."""

    def emitted():
        for path in (REPOSITORY / "analysis").rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())) if path.name != "notes.py" else ():
                if isinstance(node, ast.Call) and (name := getattr(node.func, "id", None)) in ADDED_VALUES:
                    yield node.args[0].value, frozenset(each.arg for each in node.keywords) | ADDED_VALUES[name]

    def taken(template):
        if isinstance(template, str):
            return frozenset(field for _, field, _, _ in Formatter().parse(template) if field)
        return frozenset(inspect.signature(template).parameters)

    assert set(emitted()) == {(code, taken(template)) for code, template in TEMPLATES.items()}
    assert len(TEMPLATES) == len(CAPTION) + len(WARNINGS) + len(DETAILS) + len(SETTINGS)
    assert ADVICE.keys() <= WARNINGS.keys()


def test_a_sound_table_has_a_result_and_no_warning(tmp_path):
    notes = notes_of(invented(tmp_path, [70, 80, 71, 81.1, 72, 82], "seeds=[0, 1, 2]", text=TWO))
    assert [each.code for each in notes if each.level == Level.WARNING] == []
    accuracy, _ = [each for each in notes if each.level == Level.RESULT]
    assert [gap[:4] for gap in accuracy.values["gaps"]] == [("CORAL", "ERM", None, "better")]


def test_a_lost_seed_is_a_warning_on_its_column_alone(tmp_path):
    results = invented(tmp_path, [70, 80, 71, ("diverged", None), 72, 82], "seeds=[0, 1, 2]", text=TWO)
    [lost] = warnings_of(results).values()
    assert (lost.code, [column.title for column in lost.columns]) == ("lost_seeds", ["CORAL"])
    assert lost.values["lost"] == (Lost(RunState.DIVERGED, (1,), (20, 20)),)


@pytest.mark.parametrize(
    ("overrides", "view", "oracles"),
    [
        (["best=id_valid/acc"], {"select": "id_valid/acc"}, set()),
        (["best=id_valid/acc"], {"select": "ood_test/acc"}, {"settings"}),
        (["best=ood_test/acc"], {"select": "id_valid/acc"}, {"steps", "settings"}),
        (["best=ood_test/acc"], {"select": "id_valid/acc", "at": "last"}, set()),
    ],
)
def test_a_choice_is_a_warning_just_if_the_test_data_made_it(tmp_path, overrides, view, oracles):
    results = invented(tmp_path, [70, 80], "algorithms.ERM.lr={grid_search: [0.1, 1]}", *overrides)
    assert {what for each in warnings_of(results, **view).values() for what in each.values["chosen"]} == oracles


def test_test_inputs_that_were_seen_are_a_warning(tmp_path):
    warnings = warnings_of(invented(tmp_path, [70, 80], text=TINY + "  MTL: {}\n"))
    assert [column.title for column in warnings["test_inputs"].columns] == ["MTL"]


def test_seeds_from_different_devices_are_a_warning(tmp_path):
    results = invented(tmp_path, [70, 71], "seeds=[0, 1]")
    for run, device in zip(results.launches()[-1].runs, ["cuda", "cpu"], strict=True):
        edit_record(results, run.key, provenance={"device": device})
    assert warnings_of(results)["mixed_origins"].values["mixed"] == (("device", ("cpu", "cuda")),)


def test_a_note_names_its_sweeps_unless_it_is_true_of_all():
    shared, other = (
        note("ece_estimator", Level.METHOD, estimator="A"),
        note("ece_estimator", Level.METHOD, estimator="B"),
    )
    merged = across_sweeps({"first": [shared, other], "second": [shared], "third": [other, shared]})
    assert list(map(worded, merged)) == ["ECE: A.", "In first and third: ECE: B."]


def test_the_values_of_every_kind_of_run_are_plain_data():
    results = Results(REPOSITORY / "tests/fixtures/0.1.0/results")
    notes = [each for launch in results.launches() for each in summarize(results, launch, View()).notes]
    assert {each.code for each in notes} >= {"greedy_soup", "trial_rule", "search_rule", "refitted", "first_stage"}
    assert len(json.loads(json.dumps([each.values for each in notes]))) == len(notes)
