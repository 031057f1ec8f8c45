"""`load_model` gives the logits that a run saved, from the raw inputs and the results folder alone."""

import importlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from reference import THREE_ENVIRONMENTS, sweep_of
from support import REPOSITORY, TINY, arrays_sweep, blobs, own_algorithm, plan, train

from shiftsweep.analysis.summary.columns import read_columns
from shiftsweep.analysis.summary.runs import read_logits
from shiftsweep.datasets.builtin.rotated import RotatedDigits
from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.images.decoding import Decoding
from shiftsweep.datasets.input_format import InputFormat
from shiftsweep.datasets.new_examples import read_images
from shiftsweep.datasets.storage.folders import Folders
from shiftsweep.trainables import load_model
from shiftsweep.trainables.algorithms import ALGORITHMS
from shiftsweep.trainables.metrics import score
from shiftsweep.trainables.metrics.calibrators import CALIBRATORS
from shiftsweep.trainables.models import MODELS
from shiftsweep.trainables.store.files import ResultsError
from shiftsweep.trainables.store.results import Results

QUICK = ("max_steps=6", "eval_every=6", "eval_sample=8")
TIMM = "test_resnet.r160_in1k"
FORMAT_1 = REPOSITORY / "tests/fixtures/format-1/results"
PHOTOS = TINY.replace("RotatedDigits: {}", "Mine: {use: ImageFolder, root: photos, image_size: 16, test_envs: [C]}")
TABLE = TINY.replace(
    "RotatedDigits: {}",
    "Mine: {use: Table, path: t.csv, test_envs: [c], categories: [code], missing: {dose: -9}, drop: [note]}",
)


def versions(results, key, **options):
    """The run's model, and then again from its record as an earlier version wrote it."""
    yield load_model(key, results.root, **options)
    record = json.loads((path := results.run_folder(key) / "record.json").read_text())
    del record["network"]
    path.write_text(json.dumps(record))
    yield load_model(key, results.root, **options)


def saved(results, key, part):
    arrays = results.predictions(key)
    return arrays[f"{part}/logits"], arrays.get(f"{part}/ids")


def assert_close(found, expected):
    assert np.ptp(expected, axis=0).max() > 1e-4, "a constant output would pass with any preprocessing"
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def digits(angle, seed=0):
    dataset = RotatedDigits()
    return dataset.load(dataset.prepare(Folders.choose(), [], []), seed).environments[angle].inputs


def assert_digits_reproduce(folder, text, *overrides):
    results, [record] = train(folder, text, *QUICK, *overrides)
    for model in versions(results, record["key"]):
        assert_close(model.logits(digits("75")), saved(results, model.key, "ood_test/75")[0])
    return record


def without_data(folder, monkeypatch, name):
    """Moves the results and the data, and empties the cache."""
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(folder / "empty cache"))
    (folder / name).rename(folder / f"new-{name}")
    return Results((folder / "results").rename(folder / "moved"))


@pytest.fixture
def photos(tmp_path):
    random, root = np.random.default_rng(0), tmp_path / "photos"
    for folder in (root / environment / label for environment in "ABC" for label in ("cat", "dög")):
        folder.mkdir(parents=True)
        for number in range(6):
            image = Image.fromarray(random.integers(256, size=(*random.integers(9, 30, size=2), 4), dtype=np.uint8))
            (turned := Image.Exif())[274] = 6
            if number % 2:
                image.convert("RGB").save(folder / f"{number}.jpg", exif=turned)
            else:
                image.save(folder / f"{number}.png")
    return root


@pytest.fixture
def downloads(monkeypatch):
    """timm's network with other random weights stands for a pretrained one. Lists each request for those."""
    create, requests = timm.create_model, []

    def create_model(name, pretrained=False, **options):
        if not pretrained:
            return create(name, **options)
        requests.append(name)
        with torch.random.fork_rng():
            torch.manual_seed(123)
            return create(name, **options)

    monkeypatch.setattr(timm, "create_model", create_model)
    return requests


@pytest.fixture
def table(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "Weight": np.where(random.random(90) < 0.2, np.nan, random.normal(70, 9, 90).round(2)),
            "dose": random.choice([-9, 1, 2, 5], 90),
            "code": random.choice([10, 20, 30], 90),
            "colour": random.choice(["red", "dark blue", ""], 90),
            "smokes": random.choice(["yes", "no"], 90),
            "note": "-",
            "label": random.choice(["ill", "well"], 90),
            "environment": np.repeat(list("abc"), 30),
        }
    )
    frame.loc[89, "colour"] = "green"
    frame.to_csv(tmp_path / "t.csv", index=False)
    return frame


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    results, [record] = train(tmp_path_factory.mktemp("tiny"), TINY, "max_steps=60")
    return results, record["key"]


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_algorithm(tmp_path, name):
    cases = importlib.import_module(f"formulas.{ALGORITHMS[name].__module__.rpartition('.')[2]}").CASES
    for options in cases if name == "IRMGame" else cases[:1]:
        assert_digits_reproduce(tmp_path, sweep_of(name, options), *THREE_ENVIRONMENTS, "lr=1e-3")


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("huggingface", "clip")])
def test_every_model(tmp_path, name):
    options = {"mlp": "", "lenet": "", "mnist_cnn": "width: 8", "timm": f"name: {TIMM}, pretrained: false"}
    inputs = np.random.default_rng(0).integers(256, size=(24, 12, 12, 3), dtype=np.uint8)
    text = arrays_sweep(tmp_path, inputs, np.arange(24) % 2, np.repeat(list("abc"), 8))
    choice = f"model={{use: {name}, {options.get(name, 'pretrained: false')}}}"
    results, [record] = train(tmp_path, text, choice, "max_steps=1", "optimizer=sgd", "lr=1e-4", "batch_size=2")
    for model in versions(results, record["key"], like=inputs):
        assert_close(model.logits(inputs[16:]), saved(results, model.key, "ood_test/c")[0])


@pytest.mark.parametrize(
    "settings",
    [
        "average={use: ema, decay: 0.5}",
        "average={use: swad, every: 1}",
        f"average={{use: sma, start_step: 2, bn_batches: 2}}; model={{use: timm, name: {TIMM}, pretrained: false}}",
        "best=id_valid/ece; eval_every=1",
        "precision=bfloat16",
        "augment=true; model.dropout=0.5; model.hidden_dropout=0.3",
    ],
)
def test_settings_that_change_the_reported_weights(tmp_path, settings):
    record = assert_digits_reproduce(tmp_path, TINY, "train_envs=[0]", *settings.split("; "))
    assert record["step"] < 6 or "best" not in settings


@pytest.mark.parametrize("settings", ["sampler=pooled", "batch_size=full"])
def test_a_context_has_the_size_that_it_had(tmp_path, settings):
    assert_digits_reproduce(tmp_path, sweep_of("MTL"), *THREE_ENVIRONMENTS, settings)


def test_a_rescored_run(tmp_path):
    train(tmp_path, TINY, *QUICK, "train_envs=[0]", "test_envs=[30]")
    assert assert_digits_reproduce(tmp_path, TINY, "train_envs=[0]")["trained_as"]


def test_the_runs_of_format_1():
    results = Results(FORMAT_1)
    keys = [key for key in results.started_keys() if (results.run_folder(key) / "weights.pt").exists()]
    assert len(keys) == 5
    for key in keys:
        model = load_model(key, results.root)
        found = model.logits(digits("30", model.record.spec.seed))
        np.testing.assert_allclose(found, saved(results, key, "ood_test/30")[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("model", "algorithm", "needed"),
    [
        ("{use: mlp, width: 8, one_logit: true}", "ERM", 0),
        (f"{{use: timm, name: {TIMM}}}", "ERM", 0),
        (f"{{use: timm, name: {TIMM}, frozen: true}}", "ERM", 1),
        (f"{{use: timm, name: {TIMM}, frozen: true, head: {{use: mlp, width: 8}}}}", "MTL", 1),
    ],
)
def test_image_files(tmp_path, monkeypatch, photos, downloads, model, algorithm, needed):
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path / "cache"))
    text = PHOTOS.replace("ERM", algorithm)
    results, [record] = train(tmp_path, text, *QUICK, f"model={model}", "batch_size=4", "lr=1e-3")
    results, root = without_data(tmp_path, monkeypatch, "photos"), tmp_path / "new-photos"
    expected, ids = saved(results, record["key"], "ood_test/C")
    downloads.clear()
    for loaded in versions(results, record["key"]):
        assert loaded.classes == ["cat", "dög"]
        assert_close(loaded.logits([root / each for each in ids]), expected)
    assert len(downloads) == needed
    if algorithm == "ERM":
        assert_close(loaded.logits([Image.open(root / each) for each in ids]), expected)
        assert_close(loaded(loaded.preprocess([root / each for each in ids])).detach(), expected)
        found = loaded.predict(root, probabilities=True).set_index("id").loc[ids]
        assert_close(found[["p:cat", "p:dög"]], torch.tensor(expected).softmax(1).numpy())
        assert list(found.prediction) == [loaded.classes[each] for each in expected.argmax(1)]


def test_digits_as_files(tmp_path, tiny):
    for number, image in enumerate(digits("75")[:5]):
        Image.fromarray(image[..., 0]).save(tmp_path / f"{number}.png")
    assert_close(load_model(tiny[1], tiny[0].root).logits(tmp_path), saved(*tiny, "ood_test/75")[0][:5])


@pytest.mark.parametrize("shape", [(4,), (2, 2)])
def test_arrays(tmp_path, monkeypatch, shape):
    inputs, *names = blobs()
    results, [record] = train(tmp_path, arrays_sweep(tmp_path, inputs.reshape(-1, *shape), *names), *QUICK)
    results = without_data(tmp_path, monkeypatch, "a.npz")
    expected, ids = saved(results, record["key"], "ood_test/c")
    np.save(tmp_path / "a.npy", inputs.reshape(-1, *shape))
    for model in versions(results, record["key"]):
        for source in (tmp_path / "new-a.npz", tmp_path / "a.npy"):
            assert_close(model.logits(source)[ids], expected)
        with pytest.raises(InputError, match=r"this run takes .* but these are float64 of shape \(300, 3\)"):
            model.logits(inputs[:, :3])
        with pytest.raises(InputError, match="NaN or infinity, the first at row 0"):
            model.logits(np.full((2, *shape), np.nan))


def test_a_table(tmp_path, monkeypatch, table, caplog):
    results, [record] = train(tmp_path, TABLE, *QUICK)
    results = without_data(tmp_path, monkeypatch, "t.csv")
    expected, ids = saved(results, record["key"], "ood_test/c")
    features = table[table.columns[4::-1]].rename(columns=str.upper)
    features.to_csv(tmp_path / "german.csv", sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n")
    features.to_parquet(tmp_path / "t.parquet")
    for model in versions(results, record["key"]):
        for source in (tmp_path / "new-t.csv", tmp_path / "german.csv", tmp_path / "t.parquet", features):
            assert_close(model.logits(source)[ids], expected)
    assert "no training row has 'green' in the column 'colour'" in caplog.text
    # One row shows nothing of a column's kind, or of its other categories.
    assert_close(np.concatenate([model.logits(table.iloc[[row]]) for row in ids]), expected)
    for wrong, message in [
        (table.drop(columns="dose"), "lacks these columns.*\n  dose"),
        (table.replace("red", "Red"), "spelled 'Red' and 'red'"),
        (table.assign(dose="high"), "'dose' has 'high' on row 1, but in training it held numbers"),
        (table.iloc[:0], "has no rows"),
        (np.zeros((2, 3)), "trained on a table"),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict(wrong)


def test_heart_disease_from_its_own_files(tmp_path, real_data):
    file = real_data("heart-disease") / "processed.va.data"
    results, [record] = train(tmp_path, TINY.replace("RotatedDigits: {}", "HeartDisease: {test_envs: [va]}"), *QUICK)
    expected, ids = saved(results, record["key"], "ood_test/va")
    for model in versions(results, record["key"]):
        assert_close(model.logits(file)[ids - 720], expected)


OWN_MODEL = """
from torch import nn
from parts.layers import Scaled
from shiftsweep.trainables.models import Model, Network

class Mine(Model):
    bound: float | None = 0.01

    def build(self, shape, classes):
        bound = nn.Hardtanh(-self.bound, self.bound) if self.bound else nn.Identity()
        return Network(nn.Sequential(nn.Flatten(), Scaled(256, 8), bound), nn.Linear(8, classes))
"""
OWN_LAYER = """
import torch

class Scaled(torch.nn.Linear):
    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.register_buffer("scale", torch.rand(outputs), persistent=False)

    def forward(self, inputs):
        return super().forward(inputs) * self.scale
"""
OWN_HEAD = """
def adapt_network(self, shapes):
    shapes.network.head = torch.nn.Sequential(torch.nn.Tanh(), shapes.network.head)
    return shapes.network
"""


def test_a_model_and_an_algorithm_of_ones_own_in_a_new_process(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/layers.py").write_text(OWN_LAYER)
    (tmp_path / "net.py").write_text(OWN_MODEL)
    text = own_algorithm(tmp_path, OWN_HEAD).replace("  ERM: {}\n", "")
    results, [record] = train(tmp_path, text, *QUICK, "model={use: net.py:Mine, bound: null}")
    results, key = Results(results.root.rename(tmp_path / "moved")), record["key"]
    for name in ("net.py", "own.py", "parts/layers.py"):
        (tmp_path / name).unlink()
    np.save(tmp_path / "x.npy", digits("75"))
    script = (
        "import sys, numpy\nfrom shiftsweep import trainables\nassert 'torch' not in sys.modules\n"
        f"numpy.save('y.npy', trainables.load_model({key[:6]!r}, 'moved').logits('x.npy'))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_close(np.load(tmp_path / "y.npy"), saved(results, key, "ood_test/75")[0])

    with pytest.raises(ResultsError, match="needs the class Mine, and so would run code"):
        load_model(key, results.root, own_code=False)
    [layers] = results.code_folder.rglob("layers.py")
    layers.write_text(OWN_LAYER + "raise SystemExit\n")
    with pytest.raises(ResultsError, match=r"the copy of your Mine.* is missing or was edited"):
        load_model(key, results.root)


def test_an_edited_module_on_the_path_is_refused_until_it_is_accepted(tmp_path, monkeypatch):
    (site := tmp_path / "site").mkdir()
    (site / "lab_layers.py").write_text(OWN_LAYER)
    (tmp_path / "net.py").write_text(OWN_MODEL.replace("parts.layers", "lab_layers"))
    monkeypatch.syspath_prepend(site)
    settings = (*QUICK, "model={use: net.py:Mine}")
    results, [record] = train(tmp_path, TINY, *settings)
    key = load_model(record["key"], results.root).key
    (site / "lab_layers.py").write_text(OWN_LAYER.replace("* self.scale", "/ self.scale"))
    with pytest.raises(ResultsError, match="Mine depends on lab_layers, which differs"):
        load_model(key, results.root)
    results.accept_code(key, results.status(key), plan(tmp_path, TINY, *settings)[0].code)
    assert load_model(key, results.root).key == key


def test_an_algorithm_that_leaves_the_network_alone_is_not_run(tmp_path):
    results, [_, record] = train(tmp_path, own_algorithm(tmp_path, "pass"), *QUICK)
    for model in versions(results, record["key"], own_code=False):
        assert_close(model.logits(digits("75")), saved(results, model.key, "ood_test/75")[0])


@pytest.mark.parametrize(("body", "base"), [(OWN_HEAD, "ERM"), ("pass", "MTL")])
def test_an_algorithm_that_changes_the_network_is_run(tmp_path, body, base):
    results, [_, record] = train(tmp_path, own_algorithm(tmp_path, body, base), *QUICK)
    for model in versions(results, record["key"]):
        assert_close(model.logits(digits("75")), saved(results, model.key, "ood_test/75")[0])
        with pytest.raises(ResultsError, match="needs the class Own"):
            load_model(model.key, results.root, own_code=False)


def test_a_dataset_of_ones_own_is_never_run(tmp_path):
    (tmp_path / "data.py").write_text("from shiftsweep.datasets.arrays import Arrays\nclass Own(Arrays): pass\n")
    text = arrays_sweep(tmp_path, *blobs()).replace("use: Arrays", "use: data.py:Own")
    results, [record] = train(tmp_path, text, *QUICK)
    expected, ids = saved(results, record["key"], "ood_test/c")
    for model in versions(results, record["key"], own_code=False):
        assert_close(model.logits(blobs()[0][ids]), expected)


def test_files_are_not_silently_read_otherwise_than_a_subclass_read_them(tmp_path, photos, caplog):
    (tmp_path / "data.py").write_text(
        "from shiftsweep.datasets.images.folder import ImageFolder\nclass Own(ImageFolder):\n"
        "    def load(self, entry, seed): return super().load(entry, seed)\n"
    )
    for use, warned in [("ImageFolder", False), ("data.py:Own", True)]:
        results, [record] = train(tmp_path, PHOTOS.replace("ImageFolder", use), *QUICK, "batch_size=4")
        load_model(record["key"], results.root).predict(photos / "C")
        assert ("does not know how" in caplog.text) == warned


@pytest.mark.parametrize("suffix", ["jpg", "tiff"])
@pytest.mark.parametrize("as_benchmark", [False, True])
def test_a_pillow_image_is_turned_as_its_file_is(tmp_path, suffix, as_benchmark):
    (turned := Image.Exif())[274] = 6
    pixels = np.random.default_rng(0).integers(256, size=(9, 14, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / f"a.{suffix}", exif=turned)
    form = InputFormat(shape=(3, 8, 8), is_image=True, decoding=Decoding(8, as_benchmark=as_benchmark))
    with Image.open(path) as image:
        np.testing.assert_array_equal(*read_images([path, image], form)[np.arange(2)])


def test_an_edited_file_in_a_list_of_paths_is_refused(tmp_path):
    (tmp_path / "bound.txt").write_text("1")
    (tmp_path / "net.py").write_text(
        "from pathlib import Path\nfrom shiftsweep.trainables.models import MLP, Model\n"
        "class Mine(Model):\n    read: list[Path]\n"
        "    def build(self, shape, classes): return MLP().build(shape, classes)\n"
    )
    results, [record] = train(tmp_path, TINY, *QUICK, f"model={{use: net.py:Mine, read: [{tmp_path}/bound.txt]}}")
    load_model(record["key"], results.root)
    (tmp_path / "bound.txt").write_text("2")
    with pytest.raises(ResultsError, match=r"depends on bound\.txt, which differs"):
        load_model(record["key"], results.root)


def test_a_run_of_an_edited_built_in_model_is_refused(tmp_path, tiny):
    results = Results(shutil.copytree(tiny[0].root, tmp_path / "copy"))
    record = json.loads((path := results.run_folder(tiny[1]) / "record.json").read_text())
    record["provenance"]["code"]["shiftsweep.trainables.models.small"] = "0" * 16
    path.write_text(json.dumps(record))
    with pytest.raises(ResultsError, match=r"MLP depends on shiftsweep\.trainables\.models\.small, which differs"):
        load_model(tiny[1], results.root)


def test_a_tensor_of_another_shape_is_refused(tiny):
    with pytest.raises(InputError, match=r"shape \(n, 1, 16, 16\), not \(5, 16, 16, 1\)"):
        load_model(tiny[1], tiny[0].root).predict(torch.zeros(5, 16, 16, 1))


def test_a_preprocessing_of_ones_own_is_never_skipped(tmp_path):
    (tmp_path / "data.py").write_text(
        "from shiftsweep.datasets.arrays import Arrays\nfrom shiftsweep.datasets.base import Preprocessed\n"
        "class Halved(Arrays):\n    def fit_preprocessing(self, entry, training):\n"
        "        return Preprocessed(training[0].all_inputs / 2, {'scale': 2})\n"
    )
    text = arrays_sweep(tmp_path, *blobs()).replace("use: Arrays", "use: data.py:Halved")
    results, [record] = train(tmp_path, text, *QUICK)
    model, (expected, ids) = load_model(record["key"], results.root), saved(results, record["key"], "ood_test/c")
    with pytest.raises(InputError, match="fitted a preprocessing of its own"):
        model.logits(blobs()[0])
    assert_close(model.logits(torch.tensor(blobs()[0][ids] / model.preprocessing["scale"])), expected)


def test_a_file_that_an_option_names(tmp_path):
    (tmp_path / "width.txt").write_text("8")
    (tmp_path / "net.py").write_text(
        "from pathlib import Path\nfrom shiftsweep.trainables.models import MLP, Model\n"
        "class Mine(Model):\n    size: Path\n"
        "    def build(self, shape, classes): return MLP(width=self.size.read_text()).build(shape, classes)\n"
    )
    results, [record] = train(tmp_path, TINY, *QUICK, "model={use: net.py:Mine, size: width.txt}")
    assert load_model(record["key"], results.root).network.head.in_features == 8
    moved = (tmp_path / "width.txt").rename(tmp_path / "moved.txt")
    with pytest.raises(ResultsError, match="needs the file that its option `size` named"):
        load_model(record["key"], results.root)
    for model in versions(results, record["key"], files=[moved]):
        assert_close(model.logits(digits("75")), saved(results, model.key, "ood_test/75")[0])


@pytest.mark.parametrize("name", CALIBRATORS)
def test_a_calibrated_model_is_fitted_on_the_validation_logits(tiny, name):
    results, key = tiny
    [run] = read_columns(results, results.launches()[-1])[0].runs
    saved_logits = read_logits(results, run)
    tested, labels = saved_logits["ood_test"]["75"]
    expected = score(CALIBRATORS[name](list(saved_logits["id_valid"].values()))(tested), labels)["nll"]
    model = load_model(key, results.root, calibrate=name)
    for logits in (torch.tensor(model.logits(digits("75"))), model(model.preprocess(digits("75"))).detach()):
        nll = torch.nn.functional.cross_entropy(logits, torch.tensor(labels)).item()
        assert nll == pytest.approx(expected, rel=1e-5)
    assert expected != pytest.approx(run.scores["ood_test"]["75"]["nll"], rel=3e-5)


def test_loading_leaves_the_callers_random_numbers_and_threads(tiny):
    def state():
        return torch.get_rng_state().numpy(), np.random.get_state(), torch.get_num_threads()

    inputs, before = digits("75"), state()
    load_model(tiny[1], tiny[0].root).predict(inputs)
    np.testing.assert_equal(state(), before)


def test_raw_pixels_on_another_scale_are_refused(tiny):
    with pytest.raises(InputError, match=r"takes uint8 images of shape \(n, 16, 16, 1\), but these are float64"):
        load_model(tiny[1], tiny[0].root).predict(digits("75") / 255)


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_pickle_in_place_of_the_weights_is_not_run(tmp_path, tiny):
    results = Results(shutil.copytree(tiny[0].root, tmp_path / "copy"))
    torch.save({"head.weight": Touches(tmp_path / "ran")}, results.run_folder(tiny[1]) / "weights.pt")
    with pytest.raises(ResultsError, match="damaged, or holds more than weights"):
        load_model(tiny[1], results.root)
    assert not (tmp_path / "ran").exists()


def test_errors_say_how_to_go_on(tmp_path):
    earlier = shutil.copytree(FORMAT_1, tmp_path / "earlier")
    for key, root, message in [
        ("ffff", earlier, r"(?s)`shiftsweep status` lists.*e81f1672e0cfed46  ERM, RotatedDigits, seed 0"),
        ("", earlier, "`shiftsweep status` lists"),
        ("e", earlier, r"2 keys start with 'e':\n  e81f"),
        ("86cf", earlier, "has no weights: it diverged"),
        ("3f30", earlier, "is interrupted, and only a finished run"),
        ("e81f", tmp_path, "holds no runs. Name the results folder"),
    ]:
        with pytest.raises(ResultsError, match=message):
            load_model(key, root)
    results, [record] = train(tmp_path, TINY, *QUICK, "keep_weights=none")
    with pytest.raises(ResultsError, match=r"trained with `keep_weights: none`.*--set keep_weights=all"):
        load_model(record["key"], results.root)
