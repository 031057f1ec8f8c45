"""Manifests, lists, folders and arrays with their own names and official splits."""

import numpy as np
import pytest
from PIL import Image
from support import TINY, blobs, jobs_of, plan
from test_own_data import FOLDER, identity, make_photos, manifest_text

from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.split_names import SplitValues
from shiftsweep.trainables.training.setup import set_up

CLASSES = ["Alarm Clock", "Drill"]


def sweep(block):
    return TINY.replace("RotatedDigits: {}", f"Mine: {{{block}}}")


def pictures(folder, *names):
    random = np.random.default_rng(len(list(folder.rglob("*"))))
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(folder / name, "png")
    return list(names)


def setup_of(folder, block):
    [job] = jobs_of(folder, sweep(block))[1]
    return set_up(job.spec, job.data_entry, None)


def ids(setup):
    return {
        f"{split}/{name}": set(setup.data.ids_of(examples.rows).tolist())
        for split, environments in setup.splits.items()
        for name, examples in environments.items()
    }


def test_waterbirds_metadata_is_read_as_published(tmp_path):
    names = pictures(tmp_path, *(f"00{n % 2}.Some_Bird/{n}.jpg" for n in range(24)))
    rows = [[n, name, n % 2, n // 8, n // 2 % 2, f"/scenes/{n}.jpg"] for n, name in enumerate(names)]
    header = ("img_id", "img_filename", "y", "split", "place", "place_filename")
    (tmp_path / "m.csv").write_text(manifest_text(rows, header))
    block = "use: Manifest, path: m.csv, image_size: 8"
    with pytest.raises(InputError, match=r"(?s)It has img_id, img_filename.*columns: {label: NAME, path: NAME}"):
        plan(tmp_path, sweep(block))
    block += ", columns: {path: img_filename, label: y, group: place, split: split}"
    with pytest.raises(InputError, match=r"not clear which split '0' is.*splits: {train: 0"):
        plan(tmp_path, sweep(block))
    setup = setup_of(tmp_path, block + ", splits: {train: 0, valid: 1, test: 2}")
    assert ids(setup) == {"id_train/all": {*names[:8]}, "id_valid/all": {*names[8:16]}, "ood_test/all": {*names[16:]}}
    tested = setup.splits["ood_test"]["all"]
    listed = [rows[names.index(name)] for name in setup.data.ids_of(tested.rows)]
    assert (tested.labels.tolist(), tested.attributes.tolist()) == ([r[2] for r in listed], [r[4] for r in listed])


def test_a_column_named_split_is_followed_unless_it_is_ignored(tmp_path):
    rows = [[*row, "Test" if row[0].endswith("0.png") else "train"] for row in make_photos(tmp_path)]
    (tmp_path / "m.csv").write_text(manifest_text(rows, ("path", "label", "environment", "Split")))
    block = "use: Manifest, path: m.csv, image_size: 8, test_envs: [B]"
    found = ids(setup_of(tmp_path, block))
    assert found["id_train/A"] | found["id_valid/A"] == {row[0] for row in rows if row[2:] == ["A", "train"]}
    assert found["ood_test/B"] == {"photos/B/cat/0.png", "photos/B/fox/0.png"}
    assert plan(tmp_path, sweep(block + ", ignore_split: true"))[0].spec.data_identity == identity(tmp_path)


def test_the_options_of_manifests_and_folders_add_nothing_to_released_keys(tmp_path):
    rows = [[*row, "x", "y"] for row in make_photos(tmp_path)]
    (tmp_path / "m.csv").write_text(manifest_text(rows, ("path", "label", "environment", "group", "unit")))
    for block in ("use: Manifest, path: m.csv", "use: ImageFolder, root: photos"):
        [run] = plan(tmp_path, sweep(block + ", image_size: 8, test_envs: [B]"))
        assert (run.spec.dataset.options(), run.spec.data_identity) == ({"image_size": 8}, identity(tmp_path))


def write_list(folder, name, environment, numbers, prefix="", first_label=0):
    paths = [f"images/{environment}/{label}/{number}.jpg" for label in CLASSES for number in numbers]
    pictures(folder, *(path for path in paths if not (folder / path).exists()))
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text("".join(f"{prefix}{path} {first_label + ('Drill' in path)}\r\n" for path in paths))
    return set(paths)


def test_office_home_s_lists_name_their_environments(tmp_path):
    listed = {name: write_list(tmp_path, f"{name}.txt", name, range(5), "/data/oh/") for name in ("Art", "Real World")}
    block = "use: Manifest, path: ./*.txt, image_size: 8, test_envs: [Real World]"
    with pytest.raises(InputError, match=r"give a pattern such as `path: ./\*.txt`"):
        plan(tmp_path, sweep(block.replace("*", "Art")))
    with pytest.raises(InputError, match=r"(?s)Art.txt, line 1: there is no file.*strip_prefix"):
        plan(tmp_path, sweep(block))
    setup = setup_of(tmp_path, block := block + ", strip_prefix: /data/oh")
    assert (setup.data.classes, ids(setup)["ood_test/Real World"]) == (["0", "1"], listed["Real World"])
    write_list(tmp_path, "Art.txt", "Art", range(5), first_label=1)
    with pytest.raises(InputError, match=r"Drill is 2 \(.*Art.txt, line 6\) but 1 \(.*Real World.txt, line 6"):
        plan(tmp_path, sweep(block))
    (tmp_path / "Art.txt").write_text("images/Art/Drill/0.jpg 1\nimages/Art/Drill/1.jpg 1 0\n")
    with pytest.raises(InputError, match="line 2 is not a path and one label"):
        plan(tmp_path, sweep(block))


@pytest.mark.parametrize("name", ["{}_{}_kfold.txt", "{}/{}_kfold.txt"])
def test_pacs_s_lists_name_their_splits_and_its_test_lists_repeat_the_others(tmp_path, name):
    parts = {"train": range(4), "crossval": range(4, 6), "test": range(6)}
    listed = {
        (style, part): write_list(tmp_path, name.format(style, part), style, numbers)
        for style in ("art_painting", "photo")
        for part, numbers in parts.items()
    }
    pattern = name.replace("{}_{}", "*").replace("{}", "*")
    assert ids(setup_of(tmp_path, f"use: Manifest, path: ./{pattern}, image_size: 8, test_envs: [photo]")) == {
        "id_train/art_painting": listed["art_painting", "train"],
        "id_valid/art_painting": listed["art_painting", "crossval"],
        "ood_test/photo": listed["photo", "test"],
    }


def make_levels(folder, layout, splits=("train", "val", "test")):
    """The images of each environment and split."""
    return {
        (environment, split): set(
            pictures(
                folder / "photos",
                *(f"{layout}/{n}.png".format(e=environment, s=split, c=label) for label in CLASSES for n in range(3)),
            )
        )
        for environment in (["A", "B"] if "{e}" in layout else ["all"])
        for split in splits
    }


@pytest.mark.parametrize(
    "layout",
    [
        "{s}/{c}",
        "{c}/{s}",
        "{s}/{c}/images",
        "{s}/images/{c}",
        "{s}/{e}/{c}",
        "{e}/{s}/{c}",
        "{e}/{c}/{s}",
        "{e}/images/{s}/{c}",
    ],
)
def test_a_level_of_splits_is_followed_wherever_it_is(tmp_path, layout):
    images = make_levels(tmp_path, layout)
    trained, tested = ("A", "B") if "{e}" in layout else ("all", "all")
    setup = setup_of(tmp_path, "use: ImageFolder, root: photos, image_size: 8" + ", test_envs: [B]" * (tested == "B"))
    assert setup.data.classes == CLASSES
    assert ids(setup) == {
        f"id_train/{trained}": images[trained, "train"],
        f"id_valid/{trained}": images[trained, "val"],
        f"ood_test/{tested}": images[tested, "test"],
    }


def test_an_environment_without_a_test_folder_is_tested_whole(tmp_path):
    images = make_levels(tmp_path, "{e}/{s}/{c}", ("train2017", "val2017"))
    found = ids(setup_of(tmp_path, "use: ImageFolder, root: photos, image_size: 8, test_envs: [B]"))
    assert found["ood_test/B"] == images["B", "train2017"] | images["B", "val2017"]
    assert found["id_valid/A"] == images["A", "val2017"]


def test_validation_folders_are_tested_only_if_the_sweep_file_says_so(tmp_path):
    images, block = make_levels(tmp_path, "{s}/{c}", ("train", "val")), "use: ImageFolder, root: photos, image_size: 8"
    with pytest.raises(InputError, match=r"neither environments nor a test split.*splits: {test: VALUE}"):
        plan(tmp_path, sweep(block))
    pictures(tmp_path, "photos/test/unlabelled.png")
    found = ids(setup_of(tmp_path, block + ", splits: {test: val, leave_out: test}"))
    assert found["ood_test/all"] == images["all", "val"]


def test_split_folders_that_the_sweep_file_names_as_environments_stay_environments(tmp_path):
    make_levels(tmp_path, "{s}/{c}", ("train", "test"))
    [run] = plan(tmp_path, FOLDER.replace("[B]", "[test]"))
    assert run.spec.dataset.options() == {"image_size": 8}
    assert (run.spec.train_envs, run.spec.test_envs, run.spec.dataset.official_splits()) == (["train"], ["test"], {})


def test_images_outside_the_split_folders_are_refused(tmp_path):
    make_photos(tmp_path, {"A/train": CLASSES, "A/test": CLASSES, "B": CLASSES})
    with pytest.raises(InputError, match=r"(?s)these images are in none.*B/Alarm Clock/0.png.*ignore_split"):
        plan(tmp_path, FOLDER)
    assert plan(tmp_path, FOLDER, "datasets.Mine.ignore_split=true")


def test_wilds_names_are_understood_but_never_merged_or_dropped_unasked():
    found = {("0", "train"), ("0", "id_val"), ("0", "id_test"), ("1", "val"), ("2", "test")}
    with pytest.raises(InputError, match="which split 'id_test' is"):
        SplitValues().meanings(found)
    meanings = SplitValues(leave_out="id_test").meanings(found)
    assert meanings == {"train": "train", "id_val": "valid", "id_test": "leave_out", "val": "valid", "test": "test"}
    with pytest.raises(InputError, match="both 'id_val' and 'val' would be the split `valid` of '0'"):
        SplitValues(leave_out="id_test").meanings(found | {("0", "val")})
    with pytest.raises(InputError, match="names 'tset'"):
        SplitValues(test="tset").meanings(found)


def test_an_npz_may_have_groups_units_and_splits_under_any_names(tmp_path):
    inputs, labels, _ = blobs()
    fold, people = np.repeat([0, 0, 0, 1, 2, 3], 50), np.arange(300) // 5
    np.savez(tmp_path / "a.npz", x=inputs, y=labels, fold=fold, sex=people % 2, person=people)
    setup = setup_of(
        tmp_path,
        "use: Arrays, path: a.npz, columns: {inputs: x, label: y, group: sex, unit: person, split: fold}, "
        "splits: {train: [0, 2], test: 3, leave_out: 1}",
    )
    found, tested = ids(setup), setup.splits["ood_test"]["all"]
    assert found["id_train/all"] | found["id_valid/all"] == {*range(150), *range(200, 250)}
    assert set(people[list(found["id_train/all"])]).isdisjoint(people[list(found["id_valid/all"])])
    np.testing.assert_array_equal(tested.inputs[tested.rows.argsort()], np.float32(inputs[250:]))
    np.testing.assert_array_equal(tested.attributes[tested.rows.argsort()], people[250:] % 2)


def test_an_array_dataset_may_return_splits(tmp_path):
    (tmp_path / "own.py").write_text(
        "import numpy as np\nfrom shiftsweep.datasets.arrays import ArrayDataset, ExampleArrays\n"
        "class Own(ArrayDataset):\n"
        "    def read(self):\n"
        "        rows = np.arange(30)\n"
        "        return ExampleArrays(rows, rows % 2, splits=np.repeat(['train', 'dev', 'test'], 10))\n"
    )
    assert list(ids(setup_of(tmp_path, "use: own.py:Own")).values()) == [{*range(n, n + 10)} for n in (0, 10, 20)]
