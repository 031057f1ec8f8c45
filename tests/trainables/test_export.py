"""An exported folder predicts from raw files as `predict` does, with nothing of shiftsweep."""

import importlib.util
import io
import json
import runpy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from command_line import CommandLine
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import REPOSITORY, TINY, arrays_sweep, blobs, train
from test_load_model import PHOTOS, QUICK, TIMM, downloads, photos  # noqa: F401
from tiny_models import CLIP_SWEEP, TEXT_SWEEP, clip_study, reviews, text_study

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.images.decoding import Decoding
from shiftsweep.datasets.input_format import InputFormat
from shiftsweep.datasets.new_examples import Reader
from shiftsweep.trainables import export_model, load_model
from shiftsweep.trainables.metrics.calibrators import CALIBRATORS
from shiftsweep.trainables.trained.export import predict as script
from shiftsweep.trainables.trained.export.calibration import as_module
from shiftsweep.trainables.trained.export.preprocessing import describe

ALONE = (
    "import runpy, sys; sys.modules.update(dict.fromkeys(['shiftsweep', 'torch', 'transformers']));"
    "sys.argv = sys.argv[1:]; runpy.run_path(sys.argv[0], run_name='__main__')"
)
TABLE = TINY.replace(
    "RotatedDigits: {}", "Mine: {use: Table, path: t.csv, test_envs: [c], categories: [code], missing: {dose: -9}}"
)


def run_script(out, *paths):
    command = [sys.executable, "-I", "-c", ALONE, out / "predict.py", *paths]
    return subprocess.run(command, capture_output=True, text=True, cwd=out.parent)


def assert_exports(folder, key, *paths, options=(), tolerance=5e-6):
    """Both commands print the same table for these paths. Returns the folder's description."""
    command = CommandLine(folder)
    done = command("export", key, "--out", "out", *options)
    assert done.status == 0, done.messages
    alone = run_script(folder / "out", *paths)
    assert alone.returncode == 0, alone.stderr
    ours = command("predict", key, *paths, "--probabilities", *options).out
    found, expected = (pd.read_csv(io.StringIO(text)) for text in (alone.stdout, ours))
    assert np.ptp(expected.iloc[:, -1]) > 1e-4, "a constant output would pass with any preprocessing"
    pd.testing.assert_frame_equal(found, expected, rtol=0, atol=tolerance)
    return json.loads((folder / "out/model.json").read_bytes())


@pytest.fixture(scope="module")
def points(tmp_path_factory):
    folder = tmp_path_factory.mktemp("points")
    _, [record] = train(folder, arrays_sweep(folder, *blobs()))
    return folder, record["key"]


@pytest.mark.parametrize("calibrator", [None, *CALIBRATORS])
def test_arrays_under_each_calibrator(points, calibrator):
    folder, key = points
    np.save(folder / "one.npy", [[0.5, 1, -2, 0]])
    options = ["--calibrate", calibrator] if calibrator else []
    described = assert_exports(folder, key[:6], "a.npz", "one.npy", options=options)
    assert described["classes"] == ["0", "1"] and described["inputs"]["inputs"]["shape"] == ["batch", 4]
    if calibrator == "temperature":
        fitted = load_model(key, folder / "results", calibrate=True).calibrator
        assert described["calibrator"]["temperature"] == fitted.temperature != 1


@given(st.sampled_from(list(CALIBRATORS)), st.integers(2, 6), st.integers(3, 40), st.sampled_from([0.1, 3, 200]))
def test_a_calibrator_s_module_is_that_calibrator(name, classes, size, scale):
    random = np.random.default_rng(size)
    environments = [(scale * random.normal(size=(size, classes)), random.integers(classes, size=size)) for _ in "ab"]
    fitted, logits = CALIBRATORS[name](environments), scale * 2 * random.normal(size=(50, classes))
    np.testing.assert_allclose(as_module(fitted)(torch.tensor(logits)), fitted(logits), atol=1e-9)


@pytest.mark.parametrize("model", ["{use: lenet}", f"{{use: timm, name: {TIMM}, frozen: true}}"])
def test_image_files(tmp_path, photos, downloads, model):  # noqa: F811
    train(tmp_path, PHOTOS, *QUICK, f"model={model}", "datasets.Mine.image_size=32", "lr=1e-3")
    assert_exports(tmp_path, "tiny/ERM", "photos/C", "photos/A/cat/1.jpg")
    graph = (tmp_path / "out/model.onnx").read_bytes()
    assert not any(str(place).encode() in graph for place in (tmp_path, REPOSITORY, sys.prefix))


def test_grey_arrays_and_files_for_a_soup(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(60, 12, 12), dtype=np.uint8)
    text = arrays_sweep(tmp_path, pixels, np.tile(["-1", "=cat, 2"], 30), np.repeat(list("abc"), 20))
    Image.fromarray(pixels[:3].transpose(1, 2, 0)).resize((20, 9)).save(tmp_path / "colour.png")
    (tmp_path / "sweep.yaml").write_text(
        text.replace("ERM: {}", "ERM: {lr: {grid_search: [1e-2, 1e-3]}}") + "soups: uniform"
    )
    assert CommandLine(tmp_path).run().status == 0
    described = assert_exports(tmp_path, "tiny/ERM + uniform soup", "a.npz", "colour.png")
    assert load_model(described["key"], tmp_path / "results").record.soup
    assert "only resized" in run_script(tmp_path / "out", "colour.png").stderr
    np.save(tmp_path / "floats.npy", pixels / 255)
    refused = run_script(tmp_path / "out", "a.npz", "floats.npy")
    assert not refused.stdout and "floats.npy: an image must be uint8" in refused.stderr


@pytest.mark.parametrize(
    "decoding",
    [
        Decoding(10),
        Decoding(10, value_range=(-50, 30000)),
        Decoding(10, crop=True),
        Decoding(10, as_benchmark=True),
        Decoding(10, as_benchmark=True, centre=(0.7, 0.9), crop=True),
        Decoding(10, as_benchmark=True, centre=(0.875, 0.6)),
    ],
)
def test_the_script_decodes_each_kind_of_file_to_the_same_pixels(tmp_path, decoding):
    random = np.random.default_rng(0)
    image = Image.fromarray(random.integers(256, size=(23, 17, 4), dtype=np.uint8))
    for orientation in range(10):
        (exif := Image.Exif())[274] = orientation
        for suffix in ("jpg", "tif", "png"):
            image.convert("RGB").save(tmp_path / f"{orientation}.{suffix}", exif=exif)
    for mode in ("1", "L", "LA", "P", "RGBA"):
        image.convert(mode).save(tmp_path / f"{mode}.png")
    image.convert("CMYK").save(tmp_path / "print.jpg")
    deep = random.integers(2**16, size=(9, 31), dtype=np.uint16)
    Image.fromarray(deep).save(tmp_path / "deep.png")
    Image.fromarray(deep.astype(np.float32)).save(tmp_path / "floats.tif")
    reader, files = Reader(InputFormat(shape=(3, 10, 10), is_image=True, decoding=decoding)), sorted(tmp_path.iterdir())
    [part] = reader.read(files)
    found = [script.read_image(file, describe(reader)) for file in files]
    np.testing.assert_array_equal(found, part.inputs[np.arange(len(files))])


@pytest.mark.parametrize(("separator", "decimal"), [(",", "."), (";", ",")])
def test_a_table(tmp_path, separator, decimal):
    random, size = np.random.default_rng(0), 120

    def written(pattern, values):
        return [pattern.format(each).translate(str.maketrans(".,", ",.") if decimal == "," else {}) for each in values]

    table = pd.DataFrame(
        {
            "Income": written("${:,.2f}", random.uniform(10, 9e4, size)),
            "share": written("{:.1f}%", random.uniform(0, 90, size)),
            "dose": random.choice(["1", "20", "-9", "", "NA", "-", "3e1"], size),
            "smokes": random.choice(["Yes", "no", ""], size),
            "code": random.choice(["007", "250", "12"], size),
            "town": random.choice(["Köln", "New  York", "?", "None"], size),
            "label": random.choice(["ill", "well", "other"], size),
            "environment": np.repeat(list("abc"), size // 3),
        }
    )
    table.to_csv(tmp_path / "t.csv", sep=separator, index=False)
    _, [record] = train(tmp_path, TABLE)
    new = table.iloc[:20, ::-1].rename(columns=str.upper).drop(columns="LABEL")
    new.loc[:3, "TOWN"], new.loc[:1, "CODE"] = ["Oslo", "Ko\u0308ln", " New York ", "n/a"], "250.0"
    new.to_csv(tmp_path / "new.csv", sep=separator, index=False, encoding="utf-8-sig", lineterminator="\r\n")
    typed = table.assign(dose=random.choice([1.125, -9, np.nan], size), smokes=True, code=250.0)
    typed.to_parquet(tmp_path / "typed.parquet")
    (tmp_path / "typed.jsonl").write_text("".join(row.dropna().to_json() + "\n" for _, row in typed.iterrows()))
    paths = "t.csv", "new.csv", "typed.parquet", "typed.jsonl"
    assert_exports(tmp_path, record["key"], *paths, options=["--calibrate", "vector"])
    assert "no training row has 'Oslo'" in run_script(tmp_path / "out", "new.csv").stderr

    model = script.Model(tmp_path / "out")
    for name, cell in [("share", "22"), ("dose", "lots"), ("Income", "1,5" if decimal == "." else "1.5")]:
        with pytest.raises(ValueError, match=f"the column '{name}' has '{cell}'"):
            model.probabilities([table.iloc[0].to_dict() | {name: cell}])
    table.drop(columns="dose").to_csv(tmp_path / "lacking.csv", sep=separator)
    assert "needs one column 'dose'" in run_script(tmp_path / "out", "lacking.csv").stderr


@pytest.mark.parametrize(
    ("options", "columns"),
    [("lora: 2", "[text, reply]"), ("frozen: true, pooling: mean", "text")],
    ids=["pairs", "one"],
)
def test_texts(tmp_path, options, columns):
    rows = [row | {"reply": other["text"]} for row, other in zip(reviews(), reviews()[::-1], strict=True)]
    text_study(tmp_path, rows)
    text = TEXT_SWEEP.replace("./encoder", f"./encoder, {options}")
    train(tmp_path, text, f"datasets.Reviews.columns={{text: {columns}}}")
    new = pd.DataFrame({"Text": [' Good,\n"film" ', "very bad " * 30, "ünknown"], "reply": ["", "fine", "a pan " * 20]})
    new.to_csv(tmp_path / "new.tsv", sep="\t")
    new.to_json(tmp_path / "new.jsonl", orient="records", lines=True)
    new[2:].to_parquet(tmp_path / "new.parquet")
    paths = ["reviews.csv", "new.tsv", "new.jsonl", "new.parquet"]
    if columns == "text":
        (tmp_path / "new.txt").write_text("good, very good\n a poor film\n")
        paths.append("new.txt")
    described = assert_exports(tmp_path, "text/ERM", *paths, options=["--calibrate", "temperature"])
    assert described["inputs"]["input_ids"]["shape"] == ["batch", "tokens"]


@pytest.mark.parametrize("options", ["frozen: true", "lora: 2"])
def test_clip(tmp_path, options):
    clip_study(tmp_path)
    train(tmp_path, CLIP_SWEEP.replace("./clip.pt", f"./clip.pt, {options}") + "  ERM: {}")
    assert assert_exports(tmp_path, "clip/ERM", "pets")["preprocessing"]["files"]["resize"] == "crop"


@pytest.mark.parametrize("size", [(7, 9), (40, 28)])
def test_clip_s_own_resizing_is_in_the_graph(tmp_path, size):
    clip_study(tmp_path)
    pixels = np.random.default_rng(0).integers(256, size=(60, *size), dtype=np.uint8)
    text = arrays_sweep(tmp_path, pixels, np.tile(["cat", "dog"], 30), np.repeat(list("abc"), 20))
    train(tmp_path, text, "model={use: clip, name: Tiny, weights: ./clip.pt}", "max_steps=0")
    # A resized pixel that lies halfway between two levels may round to either.
    assert_exports(tmp_path, "tiny/ERM", "a.npz", tolerance=1e-4)


def own_model(folder, forward):
    (folder / "net.py").write_text(
        "import torch\nfrom torch import nn\nfrom shiftsweep.trainables.models import Model, Network\n"
        f"class Layer(nn.Module):\n    def forward(self, x):\n        return {forward}\n"
        "class Own(Model):\n    def build(self, shape, classes):\n"
        "        return Network(nn.Sequential(nn.Linear(4, 8), Layer(), nn.Dropout()), nn.Linear(8, classes))\n"
    )
    return train(folder, arrays_sweep(folder, *blobs()), "model={use: net.py:Own}")[1][0]["key"]


def test_a_user_s_model(tmp_path):
    key = own_model(tmp_path, "x.sin().view(x.shape[0], -1)")
    assert "--no-own-code" in CommandLine(tmp_path)("export", key, "--out", "out", "--no-own-code").messages
    assert_exports(tmp_path, key, "a.npz")


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        ("x - x.mean(dim=0)", "predicts from an example and from others"),
        ("x if x.abs().max() < 1e6 else -x", "torch cannot trace this network"),
        ("x + torch.randn_like(x)", "in ONNX this network gives other logits"),
        ("torch.stack([row.sin() for row in x])", "for a batch of any size"),
    ],
)
def test_a_network_that_no_graph_holds_is_refused(tmp_path, forward, message):
    done = CommandLine(tmp_path)("export", own_model(tmp_path, forward), "--out", "out")
    assert done.status == 2 and message in done.messages and not (tmp_path / "out").exists()


def test_it_replaces_only_an_earlier_export(points, tmp_path):
    model = load_model(points[1], points[0] / "results")
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(InputError, match=r"already has a README\.md"):
        export_model(model, tmp_path)
    with pytest.raises(InputError, match="is a file"):
        export_model(model, tmp_path / "README.md")
    assert (tmp_path / "README.md").rename(tmp_path / "notes.md").read_text() == "mine"
    (export_model(model, tmp_path) / "model.onnx.data").touch()
    names = {file.name for file in export_model(model, tmp_path).iterdir()}
    assert names == {"notes.md", "README.md", "model.json", "model.onnx", "predict.py"}
    inputs = blobs(9)[0]
    found = runpy.run_path(tmp_path / "predict.py")["Model"]().probabilities(inputs)
    np.testing.assert_allclose(found.max(axis=1), model.predict(inputs).confidence, atol=1e-6)


def test_without_onnx_it_says_what_to_install(points, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name, *rest: None if name == "onnx" else find(name, *rest))
    done = CommandLine(points[0])("export", points[1], "--out", "nowhere")
    assert done.status == 2 and "pip install -e '.[onnx]'" in done.messages
