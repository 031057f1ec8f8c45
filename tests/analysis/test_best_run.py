"""SWEEP/LABEL names a column's best run on validation data."""

import json

import pytest
from support import TINY, plan, train
from table_support import invented, table

from shiftsweep.analysis.summary.best_run import best_run
from shiftsweep.trainables import load_model
from shiftsweep.trainables.store.files import ResultsError
from shiftsweep.trainables.store.records import State

GRID = TINY.replace("seeds: [0]", "seeds: [0, 1]").replace("ERM: {}", "ERM: {lr: {grid_search: [0.1, 0.2]}}")
PROTOCOL = """
name: small
protocol: domainbed
seeds: [0, 1]
num_samples: 2
defaults: {model: {use: mlp, width: 8}, max_steps: 6, eval_every: 3, eval_sample: 8, lr: {loguniform: [0.02, 0.2]}}
datasets: {RotatedDigits: {angles: [0, 30, 60]}}
algorithms: {ERM: {}}
"""


def chosen(folder, name, values, *overrides, text=GRID):
    """Its place among the sweep's runs. `values` are by setting, and then by seed."""
    runs = plan(folder, text, *overrides)
    settings = list(dict.fromkeys(str(run.setting) for run in runs))
    order = sorted(runs, key=lambda run: (settings.index(str(run.setting)), run.spec.seed))
    results = invented(folder, [values[order.index(run)] for run in runs], *overrides, text=text)
    return [run.key for run in order].index(best_run(results, name))


@pytest.mark.parametrize("select", ["null", "id_valid/acc", "ood_test/acc"])
def test_the_setting_wins_by_its_mean_and_never_by_test_data(tmp_path, caplog, select):
    values = [{"id_valid": valid, "ood_test": 100 - valid} for valid in (95, 60, 80, 85)]
    assert chosen(tmp_path, "tiny/ERM", values, f"select={select}") == 3
    assert "(lr=0.2, seed 1), the best by id_valid/acc" in caplog.text
    assert ("which is not validation data" in caplog.text) == (select == "ood_test/acc")
    assert chosen(tmp_path, "tiny/ERM (lr=0.1)", values, f"select={select}") == 0


def test_lost_runs_come_last(tmp_path, caplog):
    assert chosen(tmp_path, "tiny/ERM", [99, (State.DIVERGED, 0), None, 70]) == 3
    assert "1 of the 4 runs of tiny/ERM are not finished" in caplog.text
    (tmp_path / "none").mkdir()
    with pytest.raises(ResultsError, match="has no run that has finished"):
        chosen(tmp_path / "none", "tiny/ERM", [None, (State.DIVERGED, 0), None, None])


def test_a_step_that_test_data_chose_is_named(tmp_path, caplog):
    chosen(tmp_path, "tiny/ERM", [1, 2, 3, 4], "best=ood_test/acc")
    assert "its step was chosen on test data" in caplog.text


def test_names_may_hold_slashes(tmp_path):
    assert (
        chosen(tmp_path, "a/b/ViT/32", [1, 2, 4, 3], "name=a/b", text=GRID.replace("ERM: {", "ViT/32: {use: ERM, "))
        == 2
    )


def test_an_ambiguous_or_unknown_name_lists_the_choices(tmp_path):
    block = "{}: {{use: RotatedDigits, angles: [0, {}], test_envs: each}}"
    data = f"{block.format('A', 30)}\n  {block.format('B', 45)}"
    text = TINY.replace("RotatedDigits: {}", data)
    results, keys = invented(tmp_path, [50] * 4, text=text), [run.key for run in plan(tmp_path, text)]
    names = ["tiny/ERM/A/0", "tiny/ERM/30", "tiny/ERM/B/0", "tiny/ERM/45"]
    assert [best_run(results, name) for name in names] == keys
    for name, message in [
        ("tiny/ERM", "Name one of:\n  " + "\n  ".join(names)),
        ("tiny/ERM/0", f"Name one of:\n  {names[0]}\n  {names[2]}$"),
        ("tiny/ERM/60", f"It has:\n  {names[0]}"),
        ("tiny/erm", "did you mean 'ERM'"),
        ("tinny/ERM", "did you mean 'tiny'"),
    ]:
        with pytest.raises(ResultsError, match=message):
            best_run(results, name)


def test_without_validation_data_only_a_single_run_has_a_name(tmp_path):
    results, [record] = train(tmp_path, TINY, "valid_fraction=0")
    assert load_model("tiny/ERM", results.root).key == record["key"]
    train(tmp_path, TINY, "valid_fraction=0", "seeds=[0, 1]")
    with pytest.raises(ResultsError, match="no validation data to choose by"):
        load_model("tiny/ERM", results.root)


def test_under_a_protocol_it_is_one_of_the_runs_that_the_trials_chose(tmp_path):
    for asked, rule in [("leave-one-out",) * 2, ("training-domain",) * 2, ("oracle", "training-domain")]:
        results, _ = train(tmp_path, PROTOCOL, f"select={asked}")
        cells = json.loads(table(results, "--format", "json", "--select", rule, "--row", "id_valid/acc"))["cells"]
        for cell in (cell for cell in cells if cell["held_out"] in ("0", "30", "60")):
            best = max(cell["runs"], key=lambda run: run["value"])
            assert best_run(results, f"small/ERM/{cell['held_out']}") == best["key"]
