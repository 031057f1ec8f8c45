"""Ids name the right files and rows, as read without shiftsweep, and old runs get theirs only from their own data."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits
from support import REPOSITORY, TINY, arrays_sweep, blobs, sweep_plan_of, train, weights
from table_support import edit_record, table

from shiftsweep.analysis.summary.ids import NoIds, read_ids
from shiftsweep.analysis.summary.run_data import DataAtHand
from shiftsweep.analysis.summary.runs import read_logits, read_run
from shiftsweep.datasets.builtin.heart import HOSPITALS
from shiftsweep.datasets.storage.downloads import Download
from shiftsweep.trainables.store.layout import RunFile
from shiftsweep.trainables.store.results import Results
from shiftsweep.trainables.training.setup import splits_of

NAMES = ["zebra", "ant", "é 1"]


def runs_of(results, name=None):
    runs = [read_run(results, planned) for planned in results.launches(name)[-1].runs]
    return [run for run in runs if results.has(run.key, RunFile.PREDICTIONS)]


def parts(results, run):
    """Each split and environment, with its ids, logits and labels."""
    ids = read_ids(results, run)
    for split, envs in read_logits(results, run).items():
        for env, (logits, labels) in envs.items():
            yield split, env, ids[split][env], logits, labels


def assert_gives_logits(results, run, inputs, logits):
    """The saved MLP, applied by hand."""
    hidden, layers = torch.tensor(inputs, dtype=torch.float32).flatten(1), list(weights(results, run.key).values())
    for weight, bias in zip(layers[:-2:2], layers[1:-2:2], strict=True):
        hidden = (hidden @ weight.T + bias).relu()
    np.testing.assert_allclose(hidden @ layers[-2].T + layers[-1], logits, atol=1e-4)


def without_ids(results, run):
    """Make it a run from before ids were saved. Returns those that it had."""
    arrays, ids = results.predictions(run.key), read_ids(results, run)
    older = {name: array for name, array in arrays.items() if not name.endswith("/ids")}
    np.savez(results.run_file(run.key, RunFile.PREDICTIONS), **older)
    return ids


def image_sweep(folder, block):
    random, lines = np.random.default_rng(0), ["path,label,environment"]
    for number in random.permutation(90):
        env, label = "abc"[number % 3], NAMES[number // 30]
        (path := folder / "images" / env / label / f"{number}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(path)
        lines.append(f"{path.relative_to(folder / 'images')},{label},{env}")
    shutil.copy(folder / "images/a/ant/30.png", folder / "images/b/ant/31.png")
    (folder / "list.csv").write_text("\n".join(lines))
    return TINY.replace("RotatedDigits: {}", f"Mine: {{{block}, root: images, image_size: 8, test_envs: [c]}}")


@pytest.mark.parametrize(
    "block",
    [
        "use: ImageFolder",
        "use: ImageFolder, keep_decoded: false",
        "use: ImageFolder, find_copies: false",
        "use: Manifest, path: list.csv",
    ],
)
def test_the_file_that_an_id_names_gives_its_logits(tmp_path, block):
    results, _ = train(tmp_path, image_sweep(tmp_path, block))
    [run] = runs_of(results)
    for _, env, ids, logits, labels in parts(results, run):
        assert [name.split("/")[:2] for name in ids] == [[env, run.classes[label]] for label in labels]
        images = np.stack([Image.open(tmp_path / "images" / name) for name in ids])
        assert_gives_logits(results, run, images.transpose(0, 3, 1, 2) / 255, logits)
    saved = without_ids(results, run)
    np.testing.assert_equal(read_ids(results, run), saved)


def test_the_row_of_an_array_that_an_id_names_gives_its_logits(tmp_path):
    inputs, labels, environments = blobs()
    official = np.random.default_rng(2).choice(["train", "valid", "test", "spare"], len(labels))
    sweep = arrays_sweep(tmp_path, inputs, labels, np.random.default_rng(1).permutation(environments), split=official)
    results, _ = train(tmp_path, sweep, "datasets.Mine.splits={leave_out: spare}")
    [run] = runs_of(results)
    for split, _, ids, logits, _ in parts(results, run):
        assert set(official[ids]) == {split.partition("_")[2]}
        assert_gives_logits(results, run, inputs[ids], logits)
    saved = without_ids(results, run)
    np.testing.assert_equal(read_ids(results, run), saved)


def test_a_table_s_ids_are_the_rows_that_pandas_reads(tmp_path):
    random = np.random.default_rng(0)
    columns = {"label": NAMES, "environment": list("abc"), "split": ["train", "valid", "test", "spare"]}
    frame = pd.DataFrame({name: random.choice(values, 300) for name, values in columns.items()})
    text = frame.assign(x=random.normal(size=300), note=random.choice(["two\nlines", "one"], 300)).to_csv(index=False)
    (tmp_path / "t.csv").write_text(text.replace("one\n", "one\n\n", 3))
    block = "Mine: {use: Table, path: t.csv, test_envs: [c], splits: {leave_out: spare}}"
    results, _ = train(tmp_path, TINY.replace("RotatedDigits: {}", block))
    [run] = runs_of(results)
    for split, env, ids, _, labels in parts(results, run):
        expected = [[run.classes[label], env, split.partition("_")[2]] for label in labels]
        assert pd.read_csv(tmp_path / "t.csv").iloc[ids, :3].to_numpy().tolist() == expected


def test_a_patient_s_id_counts_through_the_four_files(tmp_path, real_data):
    files = [real_data("heart-disease") / f"processed.{name}.data" for name in HOSPITALS]
    rows = pd.concat([pd.read_csv(file, header=None) for file in files], keys=HOSPITALS)
    results, _ = train(tmp_path, TINY.replace("RotatedDigits: {}", "HeartDisease: {test_envs: [va]}"))
    for _, env, ids, _, labels in parts(results, runs_of(results)[0]):
        assert set(rows.index.get_level_values(0)[ids]) == {env}
        np.testing.assert_array_equal(rows[13].iloc[ids] > 0, labels)


def test_a_coloured_digit_s_id_is_its_row_of_mnist(tmp_path, real_data):
    real_data("MNIST")
    plan = sweep_plan_of(tmp_path, TINY.replace("RotatedDigits", "ColoredMNIST"), prepare=True)
    spec = plan.runs()[0].spec
    data = spec.dataset.load(plan.data.entry(spec.dataset), spec.seed)
    assert data.ids_of(splits_of(spec, data)["ood_test"]["-90%"].rows).tolist() == list(range(50_000, 60_000))


@pytest.fixture
def old(tmp_path):
    return Results(shutil.copytree(REPOSITORY / "tests/fixtures/format-1/results", tmp_path / "results"))


def test_the_digit_that_an_old_run_s_id_names_gives_its_logits(old):
    small = np.round(load_digits().images * 255 / 16).astype(np.uint8)
    digits = [Image.fromarray(image).resize((16, 16), Image.Resampling.BILINEAR) for image in small]
    assert len(runs_of(old)) == 5
    for run in runs_of(old):
        for _, angle, ids, logits, _ in parts(old, run):
            images = np.stack([digits[row].rotate(int(angle), Image.Resampling.BILINEAR) for row in ids])
            assert_gives_logits(old, run, images / 255, logits)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"settings": {"valid_fraction": 0.3}}, "does not give its stored labels"),
        ({"data_identity": "other"}, "is other data"),
        ({"dataset": {"version": 0}}, "version 0 of RotatedDigits"),
        ({"dataset": {"sources": ["0123"]}}, "without the code of RotatedDigits"),
        ({"dataset": {"class": "RotatedMNIST"}, "data_identity": "MNIST"}, "--data-dir"),
        ({"dataset": {"class": "PACS", "options": {}}}, "--data-dir"),
    ],
    ids=str,
)
def test_ids_are_never_guessed_and_nothing_is_downloaded(old, tmp_path, monkeypatch, change, cause):
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Download, "fetch", lambda *_: pytest.fail("it downloaded"))
    key = runs_of(old)[0].key
    spec = old.record(key).spec.to_json()
    changed = {name: spec[name] | value if isinstance(value, dict) else value for name, value in change.items()}
    edit_record(old, key, spec=spec | changed)
    with pytest.raises(NoIds, match=cause):
        read_ids(old, runs_of(old)[0], DataAtHand(tmp_path / "empty"))


def test_kept_ids_need_no_data_and_belong_to_one_training(tmp_path, monkeypatch):
    results, _ = train(tmp_path, arrays_sweep(tmp_path, *blobs()))
    [run] = runs_of(results)
    saved = without_ids(results, run)
    table(results, "--keep-scores")
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path / "empty"))
    np.testing.assert_equal(read_ids(results, run), saved)
    edit_record(results, run.key, finished=1)
    with pytest.raises(NoIds, match="--dry-run"):
        read_ids(results, runs_of(results)[0])
