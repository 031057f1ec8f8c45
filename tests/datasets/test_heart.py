"""The UCI heart disease data."""

import hashlib
import runpy
import shutil

import numpy as np
import pandas as pd
import pytest
from published.manual import RESULTS
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score
from support import REPOSITORY, serving_folder

from shiftsweep import analysis
from shiftsweep.datasets.builtin import heart
from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.storage.folders import Folders
from shiftsweep.datasets.tables.table import stored_features


def prepared(data, cache):
    entry = heart.HeartDisease().prepare(Folders(data, cache), [], [])
    return heart.HeartDisease().load(entry, 0), stored_features(entry)


def test_the_real_files_have_the_published_counts_and_pandas_values(real_data, tmp_path):
    folder = real_data("heart-disease")
    data, features = prepared(folder.parent, tmp_path)
    counts = {name: (len(each), each.labels.sum()) for name, each in data.environments.items()}
    assert data.classes == ["healthy", "ill"]
    assert counts == {"cleveland": (303, 139), "hungarian": (294, 106), "switzerland": (123, 115), "va": (200, 149)}
    for hospital, examples in data.environments.items():
        frame = pd.read_csv(folder / f"processed.{hospital}.data", header=None, usecols=range(14), na_values="?")
        frame = frame.set_axis(heart.HEADER.split(), axis=1).replace({"chol": 0, "trestbps": 0}, np.nan)
        for (name, categories), values in zip(features, examples.inputs.T, strict=True):
            read = [float(categories[int(code)] or "nan") for code in values] if categories else values
            np.testing.assert_array_equal(read, frame[name])
    assert len(features) == 13


def test_the_stored_baselines_are_what_scikit_learn_gives_on_the_preset_s_splits(real_data):
    script = runpy.run_path(str(REPOSITORY / "benchmarks" / "heart_baseline.py"))
    predicted = script["baseline_predictions"](real_data("heart-disease"), RESULTS.root).query("split == 'ood_test'")
    stored = analysis.load("heart-sklearn", RESULTS.root).query("split == 'ood_test'")
    stored = stored.set_index(["algorithm", "held_out", "seed", "metric"]).value
    for run, rows in predicted.groupby(["algorithm", "held_out", "seed"]):
        is_ill, p = rows.label == "ill", rows["p:ill"]
        expected = accuracy_score(is_ill, p > 0.5), balanced_accuracy_score(is_ill, p > 0.5), roc_auc_score(is_ill, p)
        assert [stored[*run, metric] for metric in ("acc", "balanced_acc", "auroc")] == pytest.approx(expected)
    assert len(predicted) == 2 * 3 * 920


def test_the_files_are_downloaded_and_a_changed_copy_is_refused(tmp_path, monkeypatch):
    (served := tmp_path / "served").mkdir()
    for age, hospital in enumerate(heart.HOSPITALS, 40):
        content = f"{age},1,4,140,0,0,1,112,1,3,2,?,?,2\n{age},0,2,130,209,0,1,127,0,.5,?,?,?,0\n".encode()
        (served / f"processed.{hospital}.data").write_bytes(content)
        monkeypatch.setitem(heart.HOSPITALS, hospital, (2, hashlib.md5(content).hexdigest()))
    with serving_folder(served) as address:
        monkeypatch.setattr(heart, "ADDRESS", address)
        assert prepared(tmp_path / "data", tmp_path / "cache")[0].environments["va"].labels.tolist() == [1, 0]
    shutil.copy(served / "processed.va.data", tmp_path / "data/heart-disease/processed.cleveland.data")
    with pytest.raises(InputError, match=r"processed\.cleveland\.data has the wrong checksum"):
        prepared(tmp_path / "data", tmp_path / "other-cache")
