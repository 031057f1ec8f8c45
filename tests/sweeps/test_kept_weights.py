"""The setting `keep_weights`."""

import pytest
from support import TINY, bits, plan, sweep_file, sweep_plan_of

from shiftsweep.sweeps.config.launch_options import LaunchOptions
from shiftsweep.sweeps.launch import launch
from shiftsweep.sweeps.planning.disk_estimate import estimate_disk
from shiftsweep.sweeps.planning.launch_file import store_launch
from shiftsweep.trainables.store.layout import RunFile
from shiftsweep.trainables.store.results import Results

GRID = TINY.replace("ERM: {}", "ERM: {lr: {grid_search: [1e-7, 1e-2]}}")


def launched(folder, text, *overrides):
    """The results, and the keys of the launch's runs."""
    path, results = str(sweep_file(folder, text)), Results(folder / "results")
    assert launch(LaunchOptions(path, results=results.root, overrides=list(overrides), debug=True, mlflow=False)) == 0
    return results, [run.key for run in results.launches()[-1].runs]


def kept(results, keys):
    return [results.has(key, RunFile.WEIGHTS) for key in keys]


@pytest.mark.parametrize(
    ("value", "expected"), [("all", [True, True]), ("selected", [False, True]), ("none", [False, False])]
)
def test_it_keeps_those_weights_under_the_same_keys(tmp_path, value, expected):
    results, keys = launched(tmp_path, GRID, f"keep_weights={value}")
    assert keys == [run.key for run in plan(tmp_path, GRID)]
    assert kept(results, keys) == expected
    assert [bool(results.state_files(key)) for key in keys] == [value == "all"] * 2
    assert all(results.has(key, RunFile.PREDICTIONS) for key in keys)


def test_weights_that_were_stored_to_be_kept_stay(tmp_path):
    launched(tmp_path, GRID)
    for value in ("selected", "none"):
        assert kept(*launched(tmp_path, GRID, f"keep_weights={value}")) == [True, True]


def test_weights_that_another_sweep_has_stay(tmp_path):
    launched(tmp_path, TINY, "name=other", "lr=1e-7", "keep_weights=selected")
    assert kept(*launched(tmp_path, GRID, "keep_weights=selected")) == [True, True]


def test_weights_that_an_earlier_launch_selected_stay(tmp_path):
    launched(tmp_path, GRID.replace("1e-2]", "1e-8]"), "keep_weights=selected")
    assert kept(*launched(tmp_path, GRID, "keep_weights=selected")) == [True, True]


def test_an_earlier_launch_whose_table_cannot_be_made_keeps_its_weights(tmp_path):
    results, _ = launched(tmp_path, GRID)
    store_launch(results, results.launches()[-1].model_copy(update={"select": "leave-one-out"}))
    assert kept(*launched(tmp_path, GRID, "keep_weights=selected")) == [True, True]


def test_without_weights_a_state_still_continues_and_other_tests_train_again(tmp_path_factory):
    folder, longer = tmp_path_factory.mktemp("short"), ("max_steps=30", "train_envs=[0, 15]")
    launched(folder, TINY, "train_envs=[0, 15]", "keep_weights=none", "keep_state=true")
    results, [key] = launched(folder, TINY, *longer)
    assert results.record(key).reused.steps == 20
    assert bits(results, key) == bits(launched(tmp_path_factory.mktemp("whole"), TINY, *longer)[0], key)

    launched(folder, TINY, "train_envs=[30]", "keep_weights=none")
    results, [key] = launched(folder, TINY, "train_envs=[30]", "test_envs=[45]")
    assert not results.record(key).trained_as and results.has(key, RunFile.WEIGHTS)


def test_weights_that_are_never_stored_need_no_disk(tmp_path):
    def needed(*overrides):
        estimate = estimate_disk(sweep_plan_of(tmp_path, TINY, *overrides))
        return next(need.size for each in estimate.file_systems for need in each.needs if need.purpose == "results")

    assert needed() - needed("keep_weights=none") == 4 * (257 * 16 + 17 * 16 + 17 * 10)
