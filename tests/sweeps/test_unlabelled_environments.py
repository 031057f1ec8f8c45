"""`unlabelled_envs`: data that has no labels, in each kind of file."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from command_line import CommandLine
from PIL import Image
from support import TINY, arrays_sweep, bits, blobs, jobs_of, plan, train
from table_support import table, warnings_of

from shiftsweep.datasets.core.errors import InputError

METHODS = "  MCC: {}\n  T3A: {use: ERM, adapt: t3a}\n"


def examples():
    """The environments a, b, c and web."""
    inputs, labels, _ = blobs(480)
    return inputs, labels, np.repeat(["a", "b", "c", "web"], 120)


def frame():
    inputs, labels, names = examples()
    columns = {"label": np.array(["cat", "dog"])[labels], "environment": names}
    return pd.DataFrame(inputs, columns=list("wxyz")).assign(**columns)


def sweep(block, methods=METHODS):
    return TINY.replace("RotatedDigits: {}", f"Mine: {{{block}}}") + methods


def setups(folder, text):
    return [job.set_up() for job in jobs_of(folder, text)[1]]


def computed(results):
    return [bits(results, run.key) for run in results.launches()[-1].runs]


def test_gaps_wrong_labels_and_a_file_without_the_column_give_the_same_runs(tmp_path):
    data, found = frame(), []
    is_web = data.environment == "web"
    for name, labels in {"gaps": "", "other": "zebra", "true": data.label}.items():
        (folder := tmp_path / name).mkdir()
        data.assign(label=data.label.mask(is_web, labels)).to_csv(folder / "a.csv", index=False)
        found.append(computed(train(folder, sweep("use: Table, path: a.csv, unlabelled_envs: web, test_envs: c"))[0]))
    for name, rows in data.groupby("environment"):
        rows.drop(columns=["environment", *["label"] * (name == "web")]).to_csv(tmp_path / f"{name}.csv", index=False)
    results, _ = train(tmp_path, sweep("use: Table, path: ./*.csv, unlabelled_envs: web, test_envs: c"))
    assert all(each == computed(results) for each in found)
    expected = {"seen": "other environments", "names": ["MCC", "T3A"], "environments": ["web"]}
    assert warnings_of(results)["test_inputs"].values == expected
    assert "web" in table(results, "--format", "latex").partition(r"\caption")[2]


def test_methods_see_that_environment_and_not_the_scored_inputs(tmp_path):
    def trained(name, moved):
        inputs, labels, names = examples()
        (folder := tmp_path / name).mkdir()
        inputs[np.flatnonzero(names == moved)[60:]] += 1
        text = arrays_sweep(folder, inputs, np.where(names == "web", np.nan, labels), names) + METHODS
        results, _ = train(folder, text, "datasets.Mine.unlabelled_envs=[web]")
        return [results.predictions(run.key)["ood_test/c/logits"][:60] for run in results.launches()[-1].runs]

    plain, other_test, other_web = trained("plain", ""), trained("test", "c"), trained("web", "web")
    np.testing.assert_allclose(plain, other_test, atol=1e-5)
    assert [np.allclose(*pair, atol=1e-5) for pair in zip(plain, other_web, strict=True)] == [True, False, False]


def test_each_passes_over_it_and_what_is_set_aside_joins_it(tmp_path):
    frame().to_csv(tmp_path / "a.csv", index=False)
    block = "use: Table, path: a.csv, unlabelled_envs: [web], test_envs: each, unlabelled_fraction: 0.25"
    found = [{name: len(each) for name, each in setup.unlabelled.items()} for setup in setups(tmp_path, sweep(block))]
    assert [each for each in found if "web" in each][:3] == [{name: 30, "web": 120} for name in "abc"]


def test_duplicates_and_units_of_the_test_data_are_left_out_of_it(tmp_path):
    data = frame().assign(unit=np.arange(480) // 2)
    data.loc[360:362, list("wxyz")] = data.loc[240:242, list("wxyz")].to_numpy()
    data.loc[400:401, "unit"] = data.unit[300]
    data.to_csv(tmp_path / "a.csv", index=False)
    _, mcc, _ = setups(tmp_path, sweep("use: Table, path: a.csv, unlabelled_envs: web, test_envs: c"))
    assert set(range(360, 480)) - set(mcc.unlabelled["web"].rows) == {360, 361, 362, 363, 400, 401}


@pytest.mark.parametrize("kind", ["Table", "Arrays"])
def test_it_combines_with_official_splits_and_with_other_gaps(tmp_path, kind):
    data = frame().assign(split=np.tile(["spare", "train", "train", "test"], 120))
    data.loc[data.environment == "web", ["label", "split"]] = ""
    data.loc[0, "label"], data.loc[5, "label"] = "zebra", ""
    data.to_csv(tmp_path / "Table.csv", index=False)
    named = {f"{name}s": data[name].to_numpy(str) for name in ("label", "environment", "split")}
    np.savez(tmp_path / "Arrays.npz", inputs=data[list("wxyz")].to_numpy(), **named)
    [path] = tmp_path.glob(f"{kind}.*")
    block = f"use: {kind}, path: {path.name}, unlabelled_envs: web, skip_unlabelled: true, splits: {{leave_out: spare}}"
    _, mcc, _ = setups(tmp_path, sweep(block))
    assert mcc.data.classes == ["cat", "dog"] and len(mcc.unlabelled["web"]) == 120
    assert mcc.spec.train_envs == mcc.spec.test_envs == ["a", "b", "c"]


def test_a_model_trains_for_a_target_that_cannot_be_scored(tmp_path):
    data = frame().query("environment in ['a', 'web']")
    data.assign(label=data.label.mask(data.environment == "web")).to_csv(tmp_path / "a.csv", index=False)
    results, records = train(tmp_path, sweep("use: Table, path: a.csv, unlabelled_envs: web", "  MCC: {}\n"))
    assert [list(record["scores"]) for record in records] == [["id_train", "id_valid"]] * 2
    assert "ID-Valid" in table(results) and "OOD" not in table(results)
    command = CommandLine(tmp_path)
    assert 50 < json.loads(command("estimate", "tiny/MCC", "a.csv", "--format", "json").out)["confidence"] < 100
    command("report")
    assert "MCC" in (tmp_path / "report" / "index.html").read_text()


def test_texts_need_only_their_own_column(tmp_path):
    for name in "ab":
        rows = [f"{'good' if n % 2 else 'bad'} thing {name} {n},{n % 2}" for n in range(20)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["text,label", *rows]))
    (tmp_path / "web.csv").write_text('text\nso good\n"bad, very bad"\n')
    [run] = plan(tmp_path, sweep("use: Text, path: ./*.csv, unlabelled_envs: web, test_envs: b", ""))
    from shiftsweep.datasets.storage.folders import Folders

    dataset = run.spec.dataset
    data = dataset.load(dataset.prepare(Folders.choose(), [], []), 0)
    assert data.unlabelled["web"].inputs.tolist() == [["so good"], ["bad, very bad"]] and data.classes == ["0", "1"]


def write_images(root, label_of):
    random = np.random.default_rng(0)
    for environment in ("a", "b", "web"):
        for number in range(24):
            (folder := root / environment / label_of(environment, number)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(folder / f"{number}.png")


IMAGES = "image_size: 8, model: {use: mlp, width: 16}"


def test_a_folder_of_images_needs_no_class_folders_and_a_manifest_no_labels(tmp_path):
    write_images(tmp_path / "images", lambda env, n: f"class{n % 2}" if env != "web" else "deeper" * (n < 5))
    paths = [path.relative_to(tmp_path) for path in tmp_path.rglob("*.png")]
    rows = [f"{path},{path.parts[1]},{path.parent.name * (path.parts[1] != 'web')}" for path in paths]
    (tmp_path / "list.csv").write_text("\n".join(["path,environment,label", *rows]))
    for block in ("use: ImageFolder, root: images", "use: Manifest, path: list.csv"):
        _, mcc, _ = setups(tmp_path, sweep(f"{block}, {IMAGES}, unlabelled_envs: web, test_envs: b"))
        assert mcc.data.classes == ["class0", "class1"] and len(mcc.unlabelled["web"]) == 24


@pytest.mark.parametrize("fraction", [0, 0.5])
def test_moving_test_images_between_class_folders_changes_no_prediction(tmp_path, fraction):
    found = []
    for period in (1, 3):
        shutil.rmtree(tmp_path / "images", ignore_errors=True)
        write_images(tmp_path / "images", lambda env, n: f"class{n // (period if env == 'b' else 1) % 2}")  # noqa: B023
        block = f"use: ImageFolder, root: images, {IMAGES}, test_envs: b, unlabelled_fraction: {fraction}"
        results, records = train(tmp_path, sweep(block, METHODS.replace("t3a", "{use: t3a, batch_size: 4}")))
        saved = [results.predictions(record["key"]) for record in records]
        names = [[path.rpartition("/")[2] for path in each["ood_test/b/ids"]] for each in saved]
        found.append([each["ood_test/b/logits"][np.argsort(own)] for each, own in zip(saved, names, strict=True)])
    np.testing.assert_allclose(*found, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("test_envs: c", "name it in `unlabelled_envs`"),
        ("test_envs: web, unlabelled_envs: web", "neither train nor be scored"),
        ("unlabelled_envs: [web, wbe], test_envs: c", "did you mean 'web'"),
        ("unlabelled_envs: [a, b, c, web]", "nothing could train"),
        ("unlabelled_envs: web", "say which to hold out"),
    ],
)
def test_mistakes_are_named(tmp_path, options, cause):
    data = frame()
    data.assign(label=data.label.mask(data.environment == "web")).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=cause):
        plan(tmp_path, sweep(f"use: Table, path: a.csv, {options}"))
