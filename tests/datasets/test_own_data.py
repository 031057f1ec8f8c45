import csv
import io
import json
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image
from support import TINY, arrays_sweep, blobs, jobs_of, plan, train
from table_support import cell, table

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.images.decoding import Decoding, read_image
from shiftsweep.datasets.images.folder import ImageFolder
from shiftsweep.datasets.images.manifest import Manifest
from shiftsweep.datasets.storage.folders import Folders

FOLDER = TINY.replace("RotatedDigits: {}", "Mine: {use: ImageFolder, root: ./photos, image_size: 8, test_envs: [B]}")
ARRAYS = TINY.replace("RotatedDigits: {}", "Mine: {use: Arrays, path: a.npz, test_envs: [b]}")


def make_photos(folder, layout=None):
    random, rows = np.random.default_rng(0), []
    for environment, classes in (layout or {"A": ["cat", "dog", "fox"], "B": ["cat", "fox"]}).items():
        for label in classes:
            (folder / "photos" / environment / label).mkdir(parents=True)
            for number in range(5):
                rows.append([f"photos/{environment}/{label}/{number}.png", label, environment])
                Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(folder / rows[-1][0])
    return rows


def pixels_of(path):
    return read_image(path.read_bytes(), Decoding(8)).pixels


def identity(folder):
    return ImageFolder(root=folder / "photos").identity(Folders.choose())


def test_one_class_index_serves_all_environments_and_gaps_and_leaks_are_reported(tmp_path, caplog):
    make_photos(tmp_path)
    Image.open(tmp_path / "photos/A/cat/0.png").save(tmp_path / "photos/B/cat/same.bmp")
    results, [record] = train(tmp_path, FOLDER)
    assert record["classes"] == ["cat", "dog", "fox"]
    assert set(results.predictions(record["key"])["ood_test/B/labels"]) == {0, 2}
    assert "B has no dog" in caplog.text
    assert "B/cat/same.bmp = A/cat/0.png" in caplog.text
    assert "all 3 15 11" in " ".join(caplog.text.split())


def test_clutter_nesting_and_capitals_change_nothing(tmp_path):
    make_photos(tmp_path)
    clean, root = identity(tmp_path), tmp_path / "photos"
    for name in (
        ".DS_Store",
        "A/Thumbs.db",
        "A/cat/._0.png",
        "__MACOSX/A/cat/0.png",
        "A/.ipynb_checkpoints/0.png",
        "A/cat/notes.txt",
    ):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x")
    (root / "A/cat/2024/june").mkdir(parents=True)
    (root / "A/cat/1.png").rename(root / "A/cat/2024/june/Ünï code.PNG")
    assert identity(tmp_path) == clean


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (
            lambda root: (root / "A/cat/0.png").write_bytes((root / "A/cat/0.png").read_bytes()[:99]),
            "A/cat/0.png: .*truncated",
        ),
        (lambda root: (root / "A/cat/new.heic").write_bytes(b"x"), "new.heic"),
        (lambda root: (root / "B/dog").mkdir(), "B/dog is a class folder with no images"),
        (lambda root: (root / "B/cat").rename(root / "B/Cat"), "'Cat' and 'cat'"),
        (lambda root: shutil.copy(root / "A/cat/0.png", root / "A"), "in no class folder"),
        (lambda root: (root / "A/cat/loop").symlink_to(root / "A/cat"), "links to a folder that contains it"),
        (lambda root: (root / "A/cat/gone.png").symlink_to("nowhere"), "cannot read .*gone.png"),
        (shutil.rmtree, "cannot read the folder"),
    ],
)
def test_faults_are_named_before_any_trial(tmp_path, spoil, expected):
    make_photos(tmp_path)
    spoil(tmp_path / "photos")
    with pytest.raises(InputError, match=expected):
        jobs_of(tmp_path, FOLDER)


ORANGE = Image.new("RGB", (8, 8), (200, 100, 0))


@pytest.mark.parametrize(
    ("image", "name", "expected"),
    [
        (Image.new("L", (8, 8), 90), "grey.JPG", (90, 90, 90)),
        (ORANGE.quantize(), "palette.gif", (200, 100, 0)),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), "clear.png", (255, 255, 255)),
        (Image.new("LA", (8, 8), (0, 128)), "half.png", (127, 127, 127)),
        (ORANGE.convert("CMYK"), "print.jpg", (200, 100, 0)),
        (Image.new("I;16", (8, 8), 32896), "deep.png", (128, 128, 128)),
        (Image.new("I;16", (8, 8), 32896), "deep.tif", (128, 128, 128)),
    ],
)
def test_images_are_read_as_a_viewer_shows_them(tmp_path, image, name, expected):
    image.save(tmp_path / name)
    np.testing.assert_allclose(pixels_of(tmp_path / name), np.broadcast_to(expected, (8, 8, 3)), atol=2)


def test_exif_orientation_is_applied(tmp_path):
    upright, exif = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(pixels_of(tmp_path / "turned.png"), upright)


def test_changed_images_make_new_runs_and_a_moved_folder_does_not(tmp_path, tmp_path_factory):
    make_photos(tmp_path)
    _, [before] = train(tmp_path, FOLDER)
    moved = shutil.copytree(tmp_path, tmp_path_factory.mktemp("moved") / "study")
    assert jobs_of(moved, FOLDER)[1] == []
    ORANGE.save(tmp_path / "photos/B/cat/new.png")
    _, [more_tests] = train(tmp_path, FOLDER)
    assert (more_tests["scores"]["ood_test"]["B"]["n"], more_tests["trained_as"]) == (11, before["key"])
    ORANGE.save(tmp_path / "photos/A/cat/0.png")
    assert "trained_as" not in train(tmp_path, FOLDER)[1][0]


def test_names_are_text_as_typed(tmp_path):
    names = ["007", "1.10", "1e3", "no", "null", "~", "2024-01-01", "café"]
    make_photos(tmp_path, {unicodedata.normalize("NFD", name): ["a", "b"] for name in [*names, "7"]})
    [run] = plan(tmp_path, FOLDER.replace("[B]", f"[{', '.join(names)}]"))
    assert (run.spec.train_envs, run.spec.test_envs) == (["7"], sorted(names))


def manifest_text(rows, header=("path", "label", "environment"), **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows([header, *rows])
    return text.getvalue()


@pytest.mark.parametrize(
    "write",
    [
        manifest_text,
        lambda rows: "\ufeff" + manifest_text(rows[::-1], delimiter=";", quoting=csv.QUOTE_ALL),
        lambda rows: (
            "sep=;\nMy photos\n\n" + manifest_text(rows, ("Path", " Label ", "ENVIRONMENT"), delimiter=";") + ";;\n\n"
        ),
        lambda rows: manifest_text(
            [[n, e, p.replace("/", "\\"), c] for n, (p, c, e) in enumerate(rows)], ("", "environment", "path", "label")
        ),
        lambda rows: manifest_text(rows).replace(",", ", "),
    ],
)
def test_a_manifest_as_spreadsheets_save_it_equals_the_folder(tmp_path, write):
    (tmp_path / "m.csv").write_text(write(make_photos(tmp_path)), encoding="utf-8", newline="")
    assert Manifest(path=tmp_path / "m.csv").identity(Folders.choose()) == identity(tmp_path)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("photos/A/cat/9.png,cat,A", "line 27: there is no file"),
        ("photos/A/cat/0.png,dog,A", "line 27: .* listed again, after line 2"),
        ("photos/A/cat/0.png,,B", "line 27 has no label"),
        ("photos/A/cat/0.png,cat,B,x", "more cells"),
        ("photos/A/cat/0.png,Cat,B", "'Cat' and 'cat'"),
        ("photos/A/cat/0.png,cat\0,B", "control character"),
        ("photos/A/cat/0.png,chèvre,B", "CSV UTF-8"),
    ],
)
def test_a_wrong_manifest_names_its_line(tmp_path, line, expected):
    (tmp_path / "m.csv").write_bytes((manifest_text(make_photos(tmp_path)) + line).encode("cp1252"))
    with pytest.raises(InputError, match=expected):
        Manifest(path=tmp_path / "m.csv").files()


def arrays():
    labels = np.arange(120) % 12
    return {
        "inputs": np.eye(12)[labels] + np.random.default_rng(0).normal(0, 0.1, (120, 12)),
        "labels": labels,
        "environments": np.repeat(["a", "b"], 60),
    }


def test_tabular_data_trains_and_keeps_its_label_numbers(tmp_path):
    np.savez(tmp_path / "a.npz", **arrays() | {"labels": arrays()["labels"][:, None].astype(float)})
    results, [record] = train(tmp_path, ARRAYS, "max_steps=150")
    assert cell(results, "ERM", "ood_test/acc")["mean"] > 80
    np.testing.assert_array_equal(results.predictions(record["key"])["ood_test/b/labels"], arrays()["labels"][60:])
    with pytest.raises(InputError, match="needs images"):
        jobs_of(tmp_path, ARRAYS, "model=lenet")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"inputs": np.full((120, 3), np.nan)}, "120 rows of inputs hold NaN"),
        ({"inputs": np.zeros((119, 3))}, "one row for every example"),
        ({"inputs": np.zeros((120, 3, 8, 8), np.uint8)}, "channels-first"),
        ({"labels": np.eye(120)}, "one-hot"),
        ({"labels": np.zeros(120)}, "two or more"),
        ({"labels": np.array(["a"] * 120, object)}, r"astype\(str\)"),
    ],
)
def test_wrong_arrays_are_refused(tmp_path, change, expected):
    np.savez(tmp_path / "a.npz", **arrays() | change)
    with pytest.raises(InputError, match=expected):
        jobs_of(tmp_path, ARRAYS)


def test_each_environment_is_held_out_in_turn_and_averaged_within_seeds(tmp_path):
    results, records = train(tmp_path, TINY + "  IRMv1: {}", "train_envs=[0, 15, 30]", "test_envs=each", "seeds=[0, 1]")
    erm = [r for r in records if r["spec"]["algorithm"]["class"] == "ERM"]
    assert [(r["spec"]["train_envs"], r["spec"]["test_envs"]) for r in erm[:2]] == [
        (["15", "30"], ["0"]),
        (["0", "30"], ["15"]),
    ]
    by_seed = np.reshape([100 * next(iter(r["scores"]["ood_test"].values()))["acc"] for r in erm], (2, 3)).mean(axis=1)
    cells = json.loads(table(results, "--format", "json"))["cells"]
    average = next(c for c in cells if (c["held_out"], c["algorithm"], c["metric"]) == ("Average", "ERM", "acc"))
    assert (average["mean"], average["std"]) == pytest.approx((by_seed.mean(), by_seed.std(ddof=1)))
    assert table(results).splitlines()[1].split() == ["0", "15", "30", "Average"]


def test_a_launch_describes_only_data_that_no_earlier_one_trained_on(tmp_path, caplog):
    def is_described(data, *overrides):
        caplog.clear()
        train(tmp_path, arrays_sweep(tmp_path, *data), *overrides)
        return "examples by class and environment" in caplog.text

    caplog.set_level("INFO", "shiftsweep")
    assert is_described(blobs())
    assert not is_described(blobs(), "seeds=[1]")
    assert is_described(blobs(seed=1))
