"""Data as instruments, archives and scripts leave it: read rightly, or refused with the cause and the cure."""

import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from support import TINY, arrays_sweep, blobs, jobs_of, plan, train
from table_support import cell
from test_own_data import FOLDER, identity, make_photos, manifest_text, pixels_of

from shiftsweep.datasets import npz
from shiftsweep.datasets.core.errors import InputError
from shiftsweep.sweeps.planning.jobs import JobFactory
from shiftsweep.trainables.store.writer import Writer
from shiftsweep.trainables.trial.attempt import attempt

MANIFEST = FOLDER.replace("ImageFolder, root: ./photos", "Manifest, path: m.csv")


def write_halves(folder, dark, bright, kind, channels=()):
    """The class is which half is brighter."""
    random = np.random.default_rng(0)
    for environment, label, number in np.ndindex(2, 2, 10):
        values = random.normal(dark, (bright - dark) / 20, (8, 8, *channels))
        values[4 * label : 4 * label + 4] += bright - dark
        (place := folder / "photos" / "AB"[environment] / str(label)).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(place / f"{number}.tif", values.astype(kind), photometric="rgb" if channels else "minisblack")


@pytest.mark.parametrize(
    ("dark", "bright", "kind"),
    [(-850, -500, "i2"), (60, 105, "u2"), (1e5, 2e5, "i4"), (0.2, 0.7, "f4"), (-20, 20, "i1")],
    ids=str,
)
def test_deep_images_keep_their_contrast_on_the_scale_that_the_refusal_asks_for(tmp_path, dark, bright, kind):
    write_halves(tmp_path, dark, bright, kind)
    with pytest.raises(InputError, match=r"(?s)A has values from .*value_range: \[LOW, HIGH\]"):
        jobs_of(tmp_path, FOLDER)
    results, _ = train(tmp_path, FOLDER, f"datasets.Mine.value_range=[{2 * dark - bright}, {2 * bright - dark}]")
    assert cell(results, "ERM", "ood_test/acc")["mean"] == 100


def test_images_that_fill_16_bits_need_no_range_and_keep_their_key_with_one(tmp_path):
    write_halves(tmp_path, 20000, 50000, "u2")
    assert plan(tmp_path, FOLDER)[0].key == plan(tmp_path, FOLDER, "datasets.Mine.value_range=[0, 65535]")[0].key


def test_dim_16_bit_colour_is_refused(tmp_path):
    write_halves(tmp_path, 60, 105, "u2", channels=(3,))
    with pytest.raises(InputError, match="more than 8 bits"):
        jobs_of(tmp_path, FOLDER)
    with pytest.raises(InputError, match="only the top 8 bits"):
        jobs_of(tmp_path, FOLDER, "datasets.Mine.value_range=[0, 1023]")


NOISE = np.random.default_rng(0).integers(256, size=(8, 8, 4), dtype=np.uint8)
PAGES = Image.fromarray(NOISE).split()


@pytest.mark.parametrize("name", ["stack.tif", "moving.gif", "moving.png"])
def test_further_pages_are_never_dropped_unasked(tmp_path, name):
    make_photos(tmp_path)
    PAGES[0].save(tmp_path / "photos/A/cat" / name, save_all=True, append_images=PAGES[1:])
    assert jobs_of(tmp_path, FOLDER, "datasets.Mine.first_page=true")[1]
    with pytest.raises(InputError, match=f"{name}: it has 4 pages or frames.*first_page: true"):
        jobs_of(tmp_path, FOLDER)


def test_a_tiff_s_preview_is_no_page(tmp_path):
    PAGES[0].save(tmp_path / "a.tif", save_all=True, append_images=[PAGES[0].resize((2, 2))])
    np.testing.assert_array_equal(pixels_of(tmp_path / "a.tif")[..., 0], NOISE[..., 0])


def test_a_fourth_band_and_white_ink_on_nothing_are_not_thrown_away(tmp_path):
    make_photos(tmp_path)
    tifffile.imwrite(tmp_path / "photos/A/cat/infrared.tif", NOISE, photometric="rgb", extrasamples=["unspecified"])
    Image.fromarray(np.where([1, 1, 1, 0], np.uint8(255), NOISE)).save(tmp_path / "photos/A/cat/white.png")
    with pytest.raises(InputError, match=r"infrared.tif: it has 4 channels") as refusal:
        jobs_of(tmp_path, FOLDER)
    assert "white.png: over white it is blank" in str(refusal.value)


def test_a_large_profile_and_an_odd_exif_tag_do_not_stop_a_picture(tmp_path):
    upright = NOISE[..., :3]
    Image.fromarray(upright).save(tmp_path / "profile.png", icc_profile=np.random.default_rng(0).bytes(1_300_000))
    # Orientation 6, and the resolution as text.
    tags = struct.pack("<IH HHII HHII I", 8, 2, 274, 3, 1, 6, 282, 2, 6, 38, 0)
    Image.fromarray(np.rot90(upright)).save(tmp_path / "odd.png", exif=b"Exif\0\0II*\0" + tags + b"72/1\0\0")
    for name in ("profile.png", "odd.png"):
        np.testing.assert_array_equal(pixels_of(tmp_path / name), upright)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_agrees_with_pillow_s(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    for name in ("a.png", "a.tif"):
        Image.fromarray(NOISE[..., :3]).save(tmp_path / name, exif=exif)
        with Image.open(tmp_path / name) as stored:
            np.testing.assert_array_equal(pixels_of(tmp_path / name), ImageOps.exif_transpose(stored))


def test_one_folder_that_wraps_the_classes_changes_nothing(tmp_path, tmp_path_factory):
    make_photos(plain := tmp_path_factory.mktemp("plain"))
    for environment in "AB":
        shutil.copytree(plain / "photos" / environment, tmp_path / "photos" / environment / "images")
    assert identity(tmp_path) == identity(plain)


@pytest.mark.parametrize(("column", "values"), [("data_split", "01"), ("Usage", "01"), ("part", ["train", "test"])])
def test_a_manifest_s_split_column_is_never_ignored_unasked(tmp_path, column, values):
    rows = [[*row, values[number % 2]] for number, row in enumerate(make_photos(tmp_path))]
    (tmp_path / "m.csv").write_text(manifest_text(rows, ("path", "label", "environment", column)))
    with pytest.raises(InputError, match=f"the column '{column.lower()}' looks like a division.*ignore_split"):
        plan(tmp_path, MANIFEST)
    [accepted] = plan(tmp_path, MANIFEST, "datasets.Mine.ignore_split=true")
    (tmp_path / "m.csv").write_text(manifest_text([row[:3] for row in rows]))
    assert plan(tmp_path, MANIFEST)[0].key == accepted.key


@pytest.mark.parametrize("name", ["data_split", "is_train", "test_mask"])
def test_an_npz_s_split_array_is_never_ignored_unasked(tmp_path, name):
    text = arrays_sweep(tmp_path, *blobs(), **{name: np.arange(300) % 2})
    with pytest.raises(InputError, match=f"the array '{name}' looks like a division"):
        plan(tmp_path, text)
    assert plan(tmp_path, text, "datasets.Mine.ignore_split=true")


@pytest.mark.parametrize(
    ("odd", "expected"),
    [
        *((marker, "marks a missing value") for marker in ("nan", "<NA>", "NA", "?")),
        *((spelling, "is spelled") for spelling in ("dog.", "ｄｏｇ", "'dog'", "Dog")),
    ],
)
def test_gaps_and_other_spellings_are_no_classes(tmp_path, odd, expected):
    inputs, labels, environments = blobs()
    names = np.where(np.arange(300) == 7, odd, np.array(["cat", "dog"])[labels])
    with pytest.raises(InputError, match=expected):
        plan(tmp_path, arrays_sweep(tmp_path, inputs, names, environments))
    rows = make_photos(tmp_path)
    rows[0][1] = odd
    (tmp_path / "m.csv").write_text(manifest_text(rows), encoding="utf-8")
    with pytest.raises(InputError, match=expected):
        plan(tmp_path, MANIFEST)


def test_splits_inside_classes_or_under_any_array_name_are_never_ignored_unasked(tmp_path):
    make_photos(tmp_path, {name: ["cat/2024/train", "cat/2024/test", "freight_train", "test_tube"] for name in "AB"})
    with pytest.raises(InputError, match="the level test and train in A/cat looks like a division"):
        plan(tmp_path, FOLDER)
    assert plan(tmp_path, FOLDER, "datasets.Mine.ignore_split=true")
    with pytest.raises(InputError, match="the array 'phase' looks like a division"):
        plan(tmp_path, arrays_sweep(tmp_path, *blobs(), phase=np.resize(["train", "test"], 300)))


def test_python_s_none_in_an_array_is_a_missing_label(tmp_path):
    inputs, _, environments = blobs()
    with pytest.raises(InputError, match="'None' marks a missing value"):
        plan(tmp_path, arrays_sweep(tmp_path, inputs, np.resize(["cat", None], 300).astype(str), environments))


def test_names_that_really_differ_are_accepted(tmp_path):
    inputs, _, environments = blobs()
    names = np.resize(["a", "A", ".", ",", "B+", "B-", "C", "C++", "-1", "1", "none"], 300)
    assert len(train(tmp_path, arrays_sweep(tmp_path, inputs, names, environments))[1][0]["classes"]) == 11


def test_float_images_never_have_their_height_taken_for_colour(tmp_path):
    _, labels, environments = blobs()
    text = arrays_sweep(tmp_path, np.random.default_rng(0).random((300, 16, 16, 3)), labels, environments)
    assert jobs_of(tmp_path, text)[1]
    with pytest.raises(InputError, match=r"height for colour.*transpose\(0, 3, 1, 2\)"):
        jobs_of(tmp_path, text, "model=mnist_cnn")


def test_a_column_that_float32_would_flatten_is_refused(tmp_path):
    inputs, labels, environments = blobs()
    inputs[:, 2] += 1.7e9
    with pytest.raises(InputError, match=r"column 2 .* Subtract its mean"):
        jobs_of(tmp_path, arrays_sweep(tmp_path, inputs, labels, environments))


def test_a_csv_given_as_an_npz_is_called_one(tmp_path):
    text = arrays_sweep(tmp_path, *blobs())
    (tmp_path / "a.npz").write_text("x,label,environment\n1,0,a\n")
    with pytest.raises(InputError, match="is text, such as CSV"):
        plan(tmp_path, text)


@pytest.mark.parametrize(
    "change",
    [("  ERM", "\xa0\xa0ERM"), ("lr: ", "lr:\xa0"), ("name: ", "name:\xa0"), (", lr", ",\u202flr"), ("[0]", "[0]\xa0")],
)
def test_a_no_break_space_in_a_sweep_file_is_named(tmp_path, change):
    with pytest.raises(InputError, match=r"sweep.yaml:\d.*no-break space \(U\+"):
        plan(tmp_path, TINY.replace(*change))
    assert plan(tmp_path, TINY.replace("tiny", "a\xa0name  # and a\xa0comment\xa0"))


def test_a_file_replaced_after_planning_lends_the_old_data_s_weights_to_no_other(tmp_path):
    text = arrays_sweep(tmp_path, *blobs(seed=0))
    sweep_plan, _ = jobs_of(tmp_path, text)
    jobs = JobFactory(sweep_plan.data, sweep_plan.results)
    arrays_sweep(tmp_path, *blobs(seed=1))
    attempt(jobs.job(sweep_plan.runs()[0]), Writer(sweep_plan.results.root))
    assert "trained_as" not in train(tmp_path, text)[1][0]


def test_data_that_changes_while_it_is_decoded_is_never_cached_under_the_old_identity(tmp_path):
    (tmp_path / "own.py").write_text(
        "import numpy as np\nfrom shiftsweep.datasets.arrays import ArrayDataset\n"
        "class Unseeded(ArrayDataset):\n"
        "    def read(self):\n"
        "        return np.random.default_rng().random((40, 2)), np.arange(40) % 2, np.arange(40) // 20\n"
    )
    with pytest.raises(InputError, match="differs each time"):
        jobs_of(tmp_path, TINY.replace("RotatedDigits: {}", "Own: {use: own.py:Unseeded, test_envs: [1]}"))


def test_a_damaged_cache_entry_is_made_again(tmp_path):
    [job] = jobs_of(tmp_path, arrays_sweep(tmp_path, *blobs(seed=5)))[1]
    (job.data_entry / "inputs.npy").write_bytes(b"")
    assert train(tmp_path, tmp_path / "sweep.yaml")[1][0]["outcome"] == "step_limit"


def test_a_mapped_npz_has_the_identity_of_a_loaded_one(tmp_path, monkeypatch):
    text = arrays_sweep(tmp_path, *blobs())
    [loaded] = plan(tmp_path, text)
    monkeypatch.setattr(npz, "MAX_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr("shiftsweep.datasets.storage.index.BLOCK_VALUES", 30)
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path / "cache"))
    assert plan(tmp_path, text)[0].key == loaded.key


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA to cover the heap")
def test_an_npz_larger_than_memory_is_decoded(tmp_path):
    _, labels, environments = blobs()
    inputs = np.lib.stride_tricks.sliding_window_view(
        np.random.default_rng(0).integers(256, size=10**6 + 299, dtype=np.uint8), 10**6
    )
    np.savez(tmp_path / "a.npz", inputs=inputs, labels=labels, environments=environments)
    code = """
import psutil, resource
from shiftsweep.datasets.arrays import Arrays
from shiftsweep.datasets.storage.folders import Folders
limit = psutil.Process().memory_info().data + 200 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
dataset = Arrays(path="a.npz")
print(dataset.load(dataset.prepare(Folders.choose(), [], []), 0).environments["c"].all_inputs.shape)
"""
    command = ["env", f"SHIFTSWEEP_CACHE={tmp_path / 'cache'}", sys.executable, "-P", "-c", code]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == "(300, 1000000)"
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("names", [("St. Mary's", "St. Mary’s"), ('a "b" c', "a “b” c"), ("2019-20", "2019–20")])
def test_autocorrected_punctuation_makes_no_second_environment(tmp_path, names):
    rows = [[path, label, "B" if "/B/" in path else names["0.png" in path]] for path, label, _ in make_photos(tmp_path)]
    (tmp_path / "m.csv").write_text(manifest_text(rows), encoding="utf-8")
    with pytest.raises(InputError, match="the environment is spelled"):
        plan(tmp_path, MANIFEST)


@pytest.mark.parametrize("notes", [{20: '"blurred'}, {3: '"blurred', 9: '"too" dark'}, {3: '"', 4: '"'}])
def test_a_stray_quote_in_a_manifest_swallows_no_rows(tmp_path, notes):
    rows = [",".join([*row, notes.get(line, "")]) for line, row in enumerate(make_photos(tmp_path), 2)]
    (tmp_path / "m.csv").write_text("\n".join(["path,label,environment,note", *rows]))
    with pytest.raises(InputError, match=f"line {min(notes)} opens a quote"):
        plan(tmp_path, MANIFEST)


def test_a_manifest_s_note_may_have_several_lines(tmp_path):
    rows = [[*row, 'a "note",\nwith one, two, three, four commas'] for row in make_photos(tmp_path)]
    (tmp_path / "m.csv").write_text(manifest_text(rows, ("path", "label", "environment", "note")), newline="")
    assert plan(tmp_path, MANIFEST)[0].spec.data_identity == identity(tmp_path)
