"""Runs that are derived from finished ones, with `interpolate` as the example."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
from support import REPOSITORY, TINY, bits, flat, jobs_of, shiftsweep, sweep_file, weights
from table_support import cell, table

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.loading.feed import Feed
from shiftsweep.sweeps.config.launch_options import LaunchOptions
from shiftsweep.sweeps.display.status import show_status
from shiftsweep.sweeps.launch import launch
from shiftsweep.sweeps.process.package_copy import copy_package
from shiftsweep.trainables import load_model
from shiftsweep.trainables.store.layout import RunFile
from shiftsweep.trainables.store.records import State
from shiftsweep.trainables.store.results import Results

ALONE = TINY.replace("ERM: {}", "Half: {use: ERM, interpolate: 0.5}")
BESIDE = TINY + "  Blend: {use: ERM, interpolate: {grid_search: [0, 0.25, 1]}}\n"
CHAIN = ALONE.replace("0.5}", "0.5, lr: {grid_search: [1e-2, 2e-2]}}") + "soups: [uniform, greedy]\n"
"""Two trained runs, an interpolation of each, and two soups of those."""
SMALL = ("train_envs=[0, 30]", "test_envs=[15]")
FAILING = """
from shiftsweep.trainables.algorithms import ERM

class Fails(ERM):
    def loss(self, step):
        if step.number > 5:
            raise RuntimeError("no further")
        return super().loss(step)
"""


def launched(folder, text, *overrides, status=0, debug=True):
    path, results = str(sweep_file(folder, text)), Results(folder / "results")
    options = LaunchOptions(path, results=results.root, overrides=[*SMALL, *overrides], mlflow=False, debug=debug)
    assert launch(options) == status
    return results


def keys_of(results):
    return [run.key for run in results.launches()[-1].runs]


def parent_of(results):
    [parent] = results.launches()[-1].parents
    return parent.key


@pytest.fixture(scope="module")
def beside(tmp_path_factory):
    return launched(tmp_path_factory.mktemp("derived"), BESIDE, "best=id_valid/nll")


def test_the_weights_lie_between_the_initial_and_the_reported_ones(tmp_path, beside):
    setup = jobs_of(tmp_path, TINY, *SMALL)[1][0].set_up()
    trained, none, quarter, whole = keys_of(beside)
    start, end = dict(setup.network.state_dict()), weights(beside, trained)
    torch.testing.assert_close(weights(beside, none), start, rtol=0, atol=0)
    torch.testing.assert_close(weights(beside, whole), end, rtol=0, atol=0)
    assert beside.record(whole).scores == beside.record(trained).scores

    setup.network.load_state_dict({name: 0.75 * start[name] + 0.25 * end[name] for name in end})
    tested = setup.splits["ood_test"]["15"]
    expected = setup.network.eval()(Feed()(tested))[0].detach().numpy()
    np.testing.assert_allclose(beside.predictions(quarter)["ood_test/15/logits"], expected, atol=1e-5)
    np.testing.assert_allclose(load_model(quarter, beside.root).logits(tested.inputs), expected, atol=1e-5)


def test_the_table_selects_among_derived_runs_which_name_their_parent(beside):
    trained, *derived = keys_of(beside)
    assert all(beside.record(key).spec.parents == [trained] and not beside.history(key) for key in derived)
    assert not beside.launches()[-1].parents and len(beside.started_keys()) == 4
    assert cell(beside, "Blend", "ood_test/acc")["mean"] == cell(beside, "ERM", "ood_test/acc")["mean"]


def test_a_derived_run_never_passes_for_another_step(beside):
    assert "are derived from those of that step" in flat(table(beside, "--notes"))
    assert "Blend" in table(beside) and "Blend" not in table(beside, "--at", "last")


def test_a_parent_that_the_sweep_lacks_is_trained_and_listed_but_not_shown(tmp_path, capsys):
    results = launched(tmp_path, ALONE)
    assert [each["algorithm"] for each in json.loads(table(results, "--format", "json"))["cells"]][:1] == ["Half"]
    assert "before" not in flat(table(results, "--notes"))
    parent, finished = parent_of(results), results.record(parent_of(results)).finished
    capsys.readouterr()
    show_status(results, None, None, as_json=False)
    assert f"{parent} Half before interpolate" in flat(capsys.readouterr().out)
    assert keys_of(launched(tmp_path, TINY)) == [parent] and results.record(parent).finished == finished


def test_it_is_derived_once_and_again_after_its_parent_is_trained_again(tmp_path):
    results = launched(tmp_path, ALONE)
    [key] = keys_of(results)
    made = results.record(key)
    assert launched(tmp_path, ALONE).record(key) == made
    shutil.rmtree(results.run_folder(parent_of(results)))
    again = launched(tmp_path, ALONE).record(key)
    assert again.finished > made.finished and again.scores == made.scores


def test_another_test_environment_rescores_the_parent_and_derives_anew(tmp_path):
    launched(tmp_path, ALONE)
    results = launched(tmp_path, ALONE, "test_envs=[45]")
    (fresh := tmp_path / "fresh").mkdir()
    [key] = keys_of(results)
    assert results.record(parent_of(results)).trained_as and not results.record(key).trained_as
    assert results.record(key).scores == launched(fresh, ALONE, "test_envs=[45]").record(key).scores


def test_ray_derives_what_one_process_does_and_a_soup_may_average_derived_runs(tmp_path):
    text = ALONE.replace("0.5}", "0.5, lr: {grid_search: [1e-2, 2e-2]}}") + "soups: uniform\n"
    (other := tmp_path / "other").mkdir()
    results, in_process = launched(tmp_path, text, debug=False), launched(other, text)
    one, another, soup = keys_of(results)
    assert results.record(soup).scores == in_process.record(soup).scores
    mean = {name: (value + weights(results, another)[name]) / 2 for name, value in weights(results, one).items()}
    torch.testing.assert_close(weights(results, soup), mean)


def test_a_chain_is_made_again_from_the_run_that_was_trained_again_and_no_further(tmp_path):
    results = launched(tmp_path, CHAIN)
    one, another, *soups = keys_of(results)
    before = {key: (results.record(key).finished, bits(results, key)) for key in results.started_keys()}
    [trained] = results.record(one).parents
    shutil.rmtree(results.run_folder(trained))
    launched(tmp_path, CHAIN)
    remade = {key for key, (finished, _) in before.items() if results.record(key).finished > finished}
    assert remade == {trained, one, *soups} == before.keys() - {another, *results.record(another).parents}
    assert all(bits(results, key) == computed for key, (_, computed) in before.items())


def test_the_architecture_s_transform_acts_after_interpolate_and_before_a_soup(tmp_path):
    """In a copy of the package, to which it is added as that page says."""
    package = copy_package(tmp_path / "site") / "trainables"
    [example] = re.findall(r"^def shrink.*?(?=^```)", (REPOSITORY / "docs/architecture.md").read_text(), re.S | re.M)
    with (package / "trial" / "transforms.py").open("a") as file:
        file.write(f"{example}\nTRANSFORMS['shrink'] = shrink\n")
    setting = r"\g<0>    shrink: Annotated[float | None, ActsOn.DERIVED] = None\n"
    settings = package / "settings.py"
    settings.write_text(re.sub(r"    interpolate: .*\n.*\n", setting, settings.read_text()))
    text = CHAIN.replace("interpolate:", "shrink: 0.25, interpolate:").replace("[uniform, greedy]", "uniform")
    arguments = ["run", sweep_file(tmp_path, text), "--debug", "--no-mlflow", *(f"--set={each}" for each in SMALL)]
    done = shiftsweep(*arguments, cwd=tmp_path, PYTHONPATH=str(tmp_path / "site"))
    assert done.returncode == 0, done.stderr

    results, start = Results(tmp_path / "results"), jobs_of(tmp_path / "site", TINY, *SMALL)[1][0].set_up().network
    *shrunk, soup = keys_of(results)
    one, another = (weights(results, *results.record(*results.record(key).parents).parents) for key in shrunk)
    expected = {name: (first + (one[name] + another[name]) / 2) / 2 / 4 for name, first in start.state_dict().items()}
    torch.testing.assert_close(weights(results, soup), expected)
    assert len(results.started_keys()) == 7


def test_the_parent_of_a_selected_run_keeps_its_weights(tmp_path):
    text = ALONE.replace("0.5}", "0.5, lr: {grid_search: [1e-2, 2e-2]}, keep_weights: selected}")
    results = launched(tmp_path, text)
    kept = {key for key in results.started_keys() if results.has(key, RunFile.WEIGHTS)}
    [selected] = kept.intersection(keys_of(results))
    assert kept == {selected, *results.record(selected).parents}


def test_it_diverges_with_its_parent(tmp_path):
    results = launched(tmp_path, ALONE, "optimizer=sgd", "lr=1e25", status=1)
    assert results.state(keys_of(results)[0]) == State.DIVERGED


def test_it_waits_for_a_later_launch_if_its_parent_fails(tmp_path):
    (tmp_path / "fails.py").write_text(FAILING)
    results = launched(tmp_path, ALONE.replace("use: ERM", "use: fails.py:Fails"), status=1)
    assert [results.state(key) for key in (parent_of(results), *keys_of(results))] == [State.FAILED, State.PENDING]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BESIDE.replace("ERM: {}", "ERM: {keep_weights: none}"), "Blend needs the weights of ERM, so set"),
        (ALONE + "protocol: domainbed\n", "a protocol chooses from the curves, and `interpolate` gives a run none"),
        (ALONE.replace("0.5", "{uniform: [0, 1]}") + "search: {}\nnum_samples: 2\n", "a search chooses from"),
        (ALONE.replace("0.5", "50"), "interpolate"),
    ],
)
def test_what_cannot_be_derived_is_refused_before_anything_trains(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        launched(tmp_path, text)
    assert not (tmp_path / "results").exists()
