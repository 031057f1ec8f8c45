"""`shiftsweep predict`."""

import csv
import io
import os

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import softmax
from support import arrays_sweep, blobs, train

from shiftsweep.sweeps.cli import commands, main

PIXELS = np.random.default_rng(0).integers(256, size=(60, 12, 12, 3), dtype=np.uint8)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predict")
    text = arrays_sweep(folder, PIXELS, np.tile(["-1", "=cat, 2"], 30), np.repeat(list("abc"), 20))
    results, [record] = train(folder, text, "model={use: lenet}")
    return folder, record["key"], results.predictions(record["key"])


@pytest.fixture
def predict(run, capsys, monkeypatch):
    monkeypatch.setattr(commands, "start_logging", lambda: None)
    monkeypatch.chdir(run[0])

    def command(*arguments, status=0):
        assert main(["predict", run[1][:5], *map(str, arguments)]) == status
        out = capsys.readouterr().out
        return pd.read_csv(io.StringIO(out), dtype={"prediction": str}) if status == 0 else out

    return command


def test_it_prints_the_saved_predictions(run, predict):
    rows, saved = predict("a.npz"), run[2]
    assert list(rows) == ["id", "prediction", "confidence"]
    tested, logits = rows.set_index("id").loc[saved["ood_test/c/ids"]], saved["ood_test/c/logits"]
    np.testing.assert_allclose(tested.confidence, softmax(logits, axis=1).max(axis=1), rtol=1e-5)
    assert list(tested.prediction) == [["-1", "'=cat, 2"][each] for each in logits.argmax(axis=1)]


def test_a_calibrator_and_the_probabilities(predict):
    plain, scaled = predict("a.npz"), predict("a.npz", "--calibrate", "temperature", "--probabilities")
    assert plain.prediction.equals(scaled.prediction) and not np.allclose(plain.confidence, scaled.confidence)
    np.testing.assert_allclose(scaled[["p:-1", "p:=cat, 2"]].max(axis=1), scaled.confidence)


def test_several_paths_are_told_apart(tmp_path, predict):
    np.savez(tmp_path / "b.npz", x=PIXELS[:2], y=[0, 1])
    (tmp_path / "more/deeper").mkdir(parents=True)
    Image.fromarray(PIXELS[2]).save(tmp_path / "more/deeper/a.png")
    Image.fromarray(PIXELS[3]).save(tmp_path / "b.png")
    rows = predict(tmp_path / "b.npz", tmp_path / "more", tmp_path / "b.png", "--array", "x")
    assert list(rows.id) == [f"{tmp_path}/{name}" for name in ("b.npz:0", "b.npz:1", "more/deeper/a.png", "b.png")]
    np.testing.assert_allclose(rows.confidence, predict("a.npz").confidence[:4], rtol=1e-5)


def test_bad_input_prints_no_rows(tmp_path, predict, caplog):
    (tmp_path / "torn.png").write_bytes(b"no image")
    (tmp_path / "empty").mkdir()
    np.savez(tmp_path / "two.npz", x=PIXELS, y=[0])
    np.save(tmp_path / "objects.npy", np.array([{}]))
    for name, message in [
        ("torn.png", "torn.png: not a format that Pillow knows"),
        ("absent.png", "absent.png does not exist"),
        ("empty", "holds no images"),
        ("two.npz", "has no array named 'inputs', only x, y"),
        ("objects.npy", "as an npy file of numbers"),
    ]:
        assert not predict("a.npz", tmp_path / name, status=2)
        assert message in caplog.text


def test_any_file_name_stays_one_cell(run, tmp_path, monkeypatch, capsysbinary):
    monkeypatch.setattr(commands, "start_logging", lambda: None)
    for name in (b"\xff.png", b"a\r=1+1.png", b"=2.png"):
        Image.fromarray(PIXELS[0]).save(tmp_path / os.fsdecode(name))
    assert main(["predict", run[1], str(tmp_path), "--results", str(run[0] / "results")]) == 0
    _, *rows = csv.reader(io.StringIO(capsysbinary.readouterr().out.decode("latin-1"), newline=""))
    assert sorted(name for name, _, _ in rows) == ["'=2.png", "a\r=1+1.png", "\xff.png"]


def test_what_a_model_prints_is_no_part_of_the_csv(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(commands, "start_logging", lambda: None)
    (tmp_path / "net.py").write_text(
        "from shiftsweep.trainables.models import MLP, Model\nclass Chatty(Model):\n"
        "    def build(self, shape, classes):\n        print(shape)\n        return MLP().build(shape, classes)\n"
    )
    results, [record] = train(tmp_path, arrays_sweep(tmp_path, *blobs()), "model={use: net.py:Chatty}")
    capsys.readouterr()
    assert main(["predict", record["key"], str(tmp_path / "a.npz"), "--results", str(results.root)]) == 0
    assert capsys.readouterr().out.startswith("id,prediction,confidence\n")
