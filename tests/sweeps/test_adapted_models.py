"""A loaded model adapts to new examples as a run adapts to a test environment."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import torch
from command_line import CommandLine
from scipy.special import softmax
from support import train
from test_adapted_runs import data, logits_on, trained
from test_load_model import PHOTOS, QUICK, TIMM, downloads, photos  # noqa: F401

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.trainables import load_model
from shiftsweep.trainables.adaptation import ADAPTERS, Tent

INPUTS, _, NAMES = data()
# In one batch, the order of the stream does not matter, except to PseudoCal's pairs.
METHODS = {name: f"{{use: {name}, batch_size: 200}}" for name in [*ADAPTERS, "./own.py:Centred"] if name != "pseudocal"}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapted")
    rows = "".join(f"  Row{n}: {{use: ERM, adapt: {block}}}\n" for n, block in enumerate(METHODS.values()))
    results, keys = trained(folder, rows, "seeds=[0, 1]")
    for name in "cd":
        np.save(folder / f"{name}.npy", INPUTS[name == NAMES])
    return folder, results, {"ERM": keys["ERM"]} | {name: keys[f"Row{n}"] for n, name in enumerate(METHODS)}


def predicted(folder, *arguments):
    done = CommandLine(folder)("predict", *arguments, "--probabilities")
    assert done.status == 0, done.messages
    return pd.read_csv(io.StringIO(done.out)).filter(like="p:").to_numpy()


@pytest.mark.parametrize("name", METHODS)
def test_an_adapted_run_and_the_option_give_the_saved_predictions(study, name):
    folder, results, keys = study
    rows = results.predictions(keys[name])["ood_test/c/ids"] - 240
    expected, plain = (softmax(logits_on(results, keys[each]), axis=1) for each in (name, "ERM"))
    assert np.abs(expected - plain).max() > 0.01
    for arguments in ([keys[name], "c.npy"], [keys["ERM"], "c.npy", "--adapt", METHODS[name]]):
        np.testing.assert_allclose(predicted(folder, *arguments)[rows], expected, atol=1e-4)


def test_each_file_starts_from_the_trained_network_unless_the_method_goes_on(study):
    folder, results, keys = study
    files = [folder / "c.npy", folder / "d.npy"]
    model = load_model(keys["ERM"], results.root, adapt=Tent(lr=0.1, batch_size=16))
    both = model.logits(files)
    np.testing.assert_array_equal(both[120:], model.logits(files[1]))
    going_on = load_model(keys["ERM"], results.root, adapt=Tent(lr=0.1, batch_size=16, reset=False)).logits(files)
    np.testing.assert_array_equal(going_on[:120], both[:120])
    assert np.abs(going_on[120:] - both[120:]).mean() > 0.01
    with pytest.raises(InputError, match="call `logits`"):
        model(torch.zeros(2, 4))


def test_an_adapted_run_is_calibrated_and_estimated_from_its_adapted_logits(study):
    folder, results, keys = study
    temperature = load_model(keys["bn"], results.root, calibrate=True).calibrator.temperature
    logits = logits_on(results, keys["bn"])
    found = json.loads(
        CommandLine(folder)("estimate", keys["bn"], "c.npy", "--calibrate", "temperature", "--format", "json").out
    )
    assert found["confidence"] == pytest.approx(
        100 * softmax(logits / temperature, axis=1).max(axis=1).mean(), abs=1e-3
    )
    other = next(run.key for run in results.launches()[-1].runs if run.algorithm == "Row0" and run.key != keys["bn"])
    assert found["agreement"] == pytest.approx(100 * (logits.argmax(1) == logits_on(results, other).argmax(1)).mean())


def test_what_cannot_be_done_is_refused(study):
    folder, _, keys = study
    plain = ["predict", keys["ERM"], "c.npy", "--adapt"]
    for arguments, message in [
        ([*plain, "bn", "--calibrate", "temperature"], "does not fit after it"),
        ([*plain, "tnet"], "did you mean 'tent'"),
        ([*plain, "{use: tent, rate: 1}"], "unknown key 'rate'"),
        ([*plain, "./own.py:Stops"], "Stops cannot adapt this run"),
        (["predict", keys["./own.py:Centred"], "c.npy", "--no-own-code"], "needs the class"),
        (["export", keys["bn"], "--out", "out"], "has no fixed network"),
    ]:
        done = CommandLine(folder)(*arguments)
        assert (done.status, done.out) == (2, "") and message in done.messages


def test_under_a_frozen_backbone_only_the_head_adapts(tmp_path, photos, downloads):  # noqa: F811
    model = f"model={{use: timm, name: {TIMM}, frozen: true}}"
    text = PHOTOS + "  T3A: {use: ERM, adapt: t3a}\n"
    results, [plain, adapted] = train(tmp_path, text, *QUICK, model, "datasets.Mine.image_size=32")
    saved = results.predictions(adapted["key"])
    found = load_model(adapted["key"], results.root).logits([photos / name for name in saved["ood_test/C/ids"]])
    np.testing.assert_allclose(found, saved["ood_test/C/logits"], rtol=1e-4, atol=1e-5)
    with pytest.raises(InputError, match="BatchStatistics cannot adapt this run"):
        load_model(plain["key"], results.root, adapt="bn").logits(photos / "C")
