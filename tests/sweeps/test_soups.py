"""Soups, against means and choices that are worked out here from the stored weights."""

import json
import shutil

import numpy as np
import pytest
import torch
from support import TINY, flat, jobs_of, sweep_file, weights
from table_support import cell, table
from torch.optim.swa_utils import AveragedModel, update_bn

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.core.streams import stream_seed
from shiftsweep.datasets.loading.feed import Feed
from shiftsweep.sweeps.cli import commands
from shiftsweep.sweeps.config.launch_options import LaunchOptions
from shiftsweep.sweeps.launch import launch
from shiftsweep.trainables import load_model
from shiftsweep.trainables.store.layout import RunFile
from shiftsweep.trainables.store.results import Results

RATES = "ERM: {lr: {grid_search: [1e-5, 6e-3, 1e-2, 1.5e-2, 0.3]}}"
SOUPS = TINY.replace("ERM: {}", RATES) + "soups: [uniform, greedy]\n"
SMALL = ("train_envs=[0, 30]", "test_envs=[15]", "max_steps=40", "eval_every=40")
WITH_BATCH_NORM = """
from torch import nn
from shiftsweep.trainables.models import Model, Network

class Normed(Model):
    freeze: bool = False
    smooth: bool = False

    def build(self, shape, classes):
        activation = nn.Tanh() if self.smooth else nn.ReLU()
        body = nn.Sequential(nn.Flatten(), nn.Linear(256, 8), nn.BatchNorm1d(8), activation)
        return Network(body, nn.Linear(8, classes), freeze_bn=self.freeze)
"""


def launched(folder, text, *overrides, status=0, **options):
    (folder / "net.py").write_text(WITH_BATCH_NORM)
    path, results = str(sweep_file(folder, text)), Results(folder / "results")
    options = {"mlflow": False, "debug": True} | options
    assert launch(LaunchOptions(path, results=results.root, overrides=[*SMALL, *overrides], **options)) == status
    return results


def keys_of(results, algorithm, seed=0):
    return [run.key for run in results.launches()[-1].runs if (run.algorithm, run.seed) == (algorithm, seed)]


def torchs_mean(results, keys):
    mean = AveragedModel(load_model(keys[0], results.root).network)
    for key in keys:
        mean.update_parameters(load_model(key, results.root).network)
    return mean.module


def setup_of(folder, text, *overrides):
    (folder / "net.py").write_text(WITH_BATCH_NORM)
    return jobs_of(folder, text.replace(RATES, "ERM: {}").partition("soups:")[0], *SMALL, *overrides)[1][0].set_up()


def logits_of(network, examples):
    return network.eval()(Feed()(examples))[0].detach().numpy()


@pytest.fixture(scope="module")
def souped(tmp_path_factory):
    return launched(tmp_path_factory.mktemp("soups"), SOUPS, "seeds=[0, 1]")


@pytest.mark.parametrize("seed", [0, 1])
def test_a_uniform_soup_is_the_mean_of_its_own_seeds_runs(tmp_path, souped, seed):
    [key], mean = keys_of(souped, "ERM + uniform soup", seed), torchs_mean(souped, keys_of(souped, "ERM", seed))
    torch.testing.assert_close(weights(souped, key), dict(mean.state_dict()))
    tested, saved = setup_of(tmp_path, SOUPS, f"seeds=[{seed}]").splits["ood_test"]["15"], souped.predictions(key)
    for logits in (logits_of(mean, tested), load_model(key, souped.root).logits(tested.inputs)):
        np.testing.assert_allclose(logits, saved["ood_test/15/logits"], atol=1e-4)
    accuracy = 100 * (logits.argmax(1) == tested.labels).mean()
    assert cell(souped, "ERM + uniform soup", "ood_test/acc")["runs"][seed]["value"] == pytest.approx(accuracy)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_greedy_soup_follows_the_papers_rule(tmp_path, souped, seed):
    valid = setup_of(tmp_path, SOUPS, f"seeds=[{seed}]").splits["id_valid"].values()

    def accuracy(keys):
        mean = torchs_mean(souped, keys)
        return np.mean([(logits_of(mean, each).argmax(1) == each.labels).mean() for each in valid])

    first, *rest = sorted(sorted(keys_of(souped, "ERM", seed)), key=lambda key: -accuracy([key]))
    chosen = [first]
    for key in rest:
        chosen += [key] * bool(accuracy([*chosen, key]) >= accuracy(chosen))
    [key] = keys_of(souped, "ERM + greedy soup", seed)
    assert souped.record(key).soup.members == chosen and len(chosen) < 5
    torch.testing.assert_close(weights(souped, key), dict(torchs_mean(souped, chosen).state_dict()))


def test_the_test_environment_never_chooses_for_a_greedy_soup(tmp_path, souped):
    shutil.copytree(souped.root, tmp_path / "results")
    results = launched(tmp_path, SOUPS, "select=ood_test/acc")
    assert keys_of(results, "ERM + greedy soup") == keys_of(souped, "ERM + greedy soup")
    results = launched(tmp_path, SOUPS, "select=id_valid/nll")
    assert keys_of(results, "ERM + greedy soup") != keys_of(souped, "ERM + greedy soup")
    assert "chooses among them by id_valid/nll" in flat(table(results, "--notes"))


def test_soups_are_columns_like_any_other(tmp_path, souped, monkeypatch):
    shown = json.loads(table(souped, "--format", "json", "--compare", "--temperature", "--row", "nll"))
    assert {"ERM + uniform soup", "ERM + greedy soup"} <= {each["algorithm"] for each in shown["comparisons"]}
    text = flat(table(souped, "--notes"))
    assert "A soup is one network" in text and "5 of 5 (RotatedDigits ERM + uniform soup)" in text
    assert "differ" not in text.partition("A soup is one network")[2].replace("difference", "")
    assert "ERM + greedy soup + vector" in table(souped, "--calibrate", "vector", "--format", "markdown")
    assert "soup" not in table(souped, "--at", "last")
    monkeypatch.setattr(commands, "start_logging", lambda: None)
    assert commands.main(["report", "--results", str(souped.root), "--out", str(tmp_path)]) == 0
    assert "ERM + greedy soup" in (tmp_path / "index.html").read_text()


def test_live_batch_norm_is_measured_again_and_frozen_batch_norm_is_kept(tmp_path):
    results = launched(tmp_path, SOUPS, "model={use: net.py:Normed}", "soups=uniform")
    [key], mean = keys_of(results, "ERM + uniform soup"), torchs_mean(results, keys_of(results, "ERM"))
    (other := tmp_path / "other").mkdir()
    setup = setup_of(other, SOUPS)
    update_bn([setup.batch(stream_seed(0, "batch norm"), number, Feed()).inputs for number in range(50)], mean)
    torch.testing.assert_close(weights(results, key), dict(mean.state_dict()))
    assert "statistics were measured again" in flat(table(results, "--notes"))

    results = launched(tmp_path, SOUPS, "model={use: net.py:Normed, freeze: true}", "soups=uniform")
    [key] = keys_of(results, "ERM + uniform soup")
    assert weights(results, key)["body.2.running_var"].eq(1).all()


def test_under_a_protocol_each_trial_has_its_soup_whatever_the_rule(tmp_path):
    text = SOUPS.replace("grid_search: [1e-5, 6e-3, 1e-2, 1.5e-2, 0.3]", "loguniform: [5e-3, 2e-2]")
    results = launched(tmp_path, text + "protocol: domainbed\nnum_samples: 2\n", "seeds=[0, 1]", "eval_every=10")
    cells = [cell(results, "ERM + uniform soup", "ood_test/acc", "--select", rule) for rule in ("oracle", "none")]
    assert cells[0]["runs"] == cells[1]["runs"] and len(cells[0]["runs"]) == 2
    assert "each at its training-domain step" in flat(table(results, "--notes"))


def test_a_diverged_run_is_left_out(tmp_path):
    text = SOUPS.replace("1e-5, 6e-3, 1e-2, 1.5e-2, 0.3", "0.05, 0.1, 1e25")
    results = launched(tmp_path, text, "optimizer=sgd", "soups=uniform", status=1)
    assert "2 of 3 (RotatedDigits ERM + uniform soup)" in flat(table(results, "--notes"))


def test_a_soup_is_made_once_and_again_after_one_of_its_runs(tmp_path):
    results = launched(tmp_path, SOUPS, "soups={ERM: uniform}")
    [key] = keys_of(results, "ERM + uniform soup")
    made = results.record(key).finished
    assert launched(tmp_path, SOUPS, "soups=uniform").record(key).finished == made
    shutil.rmtree(results.run_folder(keys_of(results, "ERM")[0]))
    assert launched(tmp_path, SOUPS, "soups=uniform").record(key).finished > made


def test_unselected_weights_are_deleted_only_after_the_soups_are_made(tmp_path):
    for _ in range(2):
        results = launched(tmp_path, SOUPS, "keep_weights=selected", "soups=uniform")
    assert sum(results.has(run.key, RunFile.WEIGHTS) for run in results.launches()[-1].runs) == 2
    with pytest.raises(InputError, match="greedy soup needs the weights of 4 runs that no longer have them"):
        launched(tmp_path, SOUPS, "keep_weights=selected")


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("{}", "ERM has no two such runs. Other seeds share neither"),
        ("{valid_fraction: {grid_search: [0.1, 0.2]}}", "settings that change the data do not share their splits"),
        ("{model: {width: {grid_search: [8, 16]}}}", "different layers with model.width=8 and with model.width=16"),
        ("{model: {init: {grid_search: [default, xavier]}}}", "different initial weights"),
        ("{model: {use: net.py:Normed, freeze: {grid_search: [true, false]}}}", "different handling of batch norm"),
        ("{model: {use: net.py:Normed, smooth: {grid_search: [true, false]}}}", "different functions of the same"),
        (
            "{lr: {grid_search: [0.1, 0.2]}, keep_weights: none}",
            "uniform soup needs the weights of ERM, so set `keep_weights`",
        ),
    ],
)
def test_runs_that_share_no_start_are_refused_before_any_trains(tmp_path, block, message):
    with pytest.raises(InputError, match=message):
        launched(tmp_path, SOUPS.replace(RATES, f"ERM: {block}"), "seeds=[0, 1]")
    assert not (tmp_path / "results").exists()


def test_a_soup_is_not_given_the_step_rule_of_one_of_its_runs(tmp_path):
    text = SOUPS.replace(RATES, "ERM: {best: {grid_search: [id_valid/nll, id_train/acc]}}")
    shown = flat(table(launched(tmp_path, text, "soups=uniform", "seeds=[0, 1]"), "--notes"))
    assert "soup runs are scored" not in shown
    assert "Those steps were chosen by id_train/acc or id_valid/nll" in shown


def test_a_soup_is_short_only_if_all_of_its_runs_are(tmp_path):
    never, seeds = "{metric: id_valid/acc, above: 0.999}", "seeds=[0, 1, 2, 3]"
    results = launched(tmp_path, SOUPS.replace(RATES, f"ERM: {{stop: {{grid_search: [null, {never}]}}}}"), seeds)
    assert cell(results, "ERM + uniform soup", "ood_test/acc")["n"] == 4
    results = launched(tmp_path, SOUPS, f"stop={never}")
    assert results.record(keys_of(results, "ERM + uniform soup")[0]).is_short


def test_dropout_is_no_other_start(tmp_path):
    results = launched(tmp_path, SOUPS.replace(RATES, "ERM: {model: {dropout: {grid_search: [0, 0.5]}}}"))
    assert "2 of 2 (RotatedDigits ERM + uniform soup)" in flat(table(results, "--notes"))
