import gzip
import io
import json
import shutil
from collections import Counter

import numpy as np
import pytest
from named_data import beneath, mirrored, parquet, png, tarred, write_files, zipped
from PIL import Image, ImageFile
from support import TINY, plan, train
from torchvision import transforms

from shiftsweep.datasets.builtin import domain_images, mnist
from shiftsweep.datasets.builtin.colored import DomainBedColoredMNIST
from shiftsweep.datasets.builtin.domain_images import VLCS, DomainNet, OfficeCaltech10, OfficeHome, TerraIncognita
from shiftsweep.datasets.builtin.wilds import Camelyon17, CelebA, Waterbirds
from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.images.decoding import read_image
from shiftsweep.datasets.loading.splits import split
from shiftsweep.datasets.storage.folders import Folders


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("SHIFTSWEEP_DATA", str(tmp_path / "data"))
    monkeypatch.setenv("SHIFTSWEEP_CACHE", str(tmp_path / "cache"))
    return Folders.choose()


def shrunk(kind, monkeypatch, **changes):
    for name, value in changes.items():
        monkeypatch.setattr(kind, name, value)
    return kind(image_size=8)


def loaded(dataset, folders):
    return dataset.load(dataset.prepare(folders, [], []), 0)


def content(data):
    """Each environment's rows in order, as the colour of the image and the name of its class."""
    return {
        name: [
            (*image[4, 4].tolist(), data.classes[label]) for image, label in zip(rows.inputs, rows.labels, strict=True)
        ]
        for name, rows in data.environments.items()
    }


def class_folders(environments, classes, each=1):
    """An image's colour is the number of its environment, of its class, and its own."""
    return {
        f"{environment}/{label}/{number}.png": png(red, green, number)
        for red, environment in enumerate(environments)
        for green, label in enumerate(classes)
        for number in range(each)
    }


def assert_holds(data, environments, classes, each=1):
    assert {name: sorted(rows) for name, rows in content(data).items()} == {
        name: [(red, green, number, label) for green, label in enumerate(classes) for number in range(each)]
        for red, name in enumerate(environments)
    }


def sweep(block):
    return TINY.replace("RotatedDigits: {}", block)


@pytest.mark.parametrize(
    ("kind", "total"),
    [
        *[(VLCS, 10_729), (OfficeHome, 15_588), (TerraIncognita, 24_330), (DomainNet, 586_575)],
        *[(OfficeCaltech10, 2533), (Waterbirds, 11_788), (CelebA, 202_599), (Camelyon17, 455_954)],
    ],
)
def test_a_sweep_is_planned_with_the_dataset_s_defaults_and_no_data(tmp_path, folders, kind, total):
    dataset = kind()
    block = "{}" if dataset.official_splits() else "{test_envs: each}"
    runs = plan(tmp_path, f"name: n\nseeds: [0]\ndatasets: {{{kind.__name__}: {block}}}\nalgorithms: {{ERM: {{}}}}")
    # DomainBed numbers the environments in the order of their folders' names.
    tested = dataset.usual_test_envs() or sorted(dataset.environments())
    assert [run.spec.test_envs for run in runs] == [[name] for name in tested]
    assert dataset.outline().count == total
    assert dataset.disk_needs(folders).downloads >= dataset.file_bytes
    assert not folders.data.exists()


@pytest.fixture
def vlcs(monkeypatch):
    dataset = shrunk(VLCS, monkeypatch, counts={name: [2] * 5 for name in VLCS.counts})
    return dataset, class_folders(VLCS.counts, VLCS.classes, each=2)


def test_a_download_keeps_the_planned_keys_and_a_finished_sweep_needs_no_data(tmp_path, folders, monkeypatch, vlcs):
    text = sweep("VLCS: {image_size: 8, test_envs: [SUN09], model: mlp, batch_size: 4}")
    planned = [run.key for run in plan(tmp_path, text)]
    with mirrored(VLCS, tmp_path / "host", {"VLCS.tar.gz": tarred(beneath("VLCS", vlcs[1]))}, monkeypatch):
        _, records = train(tmp_path, text)
    assert [record["key"] for record in records] == planned
    assert_holds(loaded(vlcs[0], folders), VLCS.counts, VLCS.classes, each=2)
    assert vlcs[0].disk_needs(folders) == (0, 0)
    shutil.rmtree(folders.data), shutil.rmtree(folders.cache)
    assert train(tmp_path, text)[1] == records


def test_only_an_untouched_download_has_the_published_identity_also_on_a_cluster(tmp_path, folders, vlcs, monkeypatch):
    dataset, files = vlcs
    published = dataset.identity(folders)
    with mirrored(VLCS, tmp_path / "host", {"VLCS.tar.gz": tarred(beneath("VLCS", files))}, monkeypatch):
        dataset.prepare(folders, [], [])
    head = Folders(tmp_path / "head", tmp_path / "head-cache")
    for name, path in dataset.raw_copies(folders).items():
        (head.data / name).parent.mkdir(parents=True, exist_ok=True)
        (head.data / name).symlink_to(path)
    assert dataset.identity(head) == published
    (head.data / "VLCS/SUN09/dog/0.png").write_bytes(png(9, 9, 9))
    assert dataset.identity(head) == dataset.identity(folders) != published


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "SUN09/dog/0.png").unlink(), r"39 of 40 images.*SUN09/dog has 1 images, not 2"),
        (lambda root: (root / "SUN09/dog/0.png").rename(root / "SUN09/car/2.png"), "SUN09/car has 3"),
        (lambda root: shutil.rmtree(root / "LabelMe"), "LabelMe/bird has 0"),
    ],
)
def test_an_incomplete_copy_is_refused(folders, vlcs, spoil, message):
    write_files(folders.data / "VLCS", vlcs[1])
    spoil(folders.data / "VLCS")
    with pytest.raises(InputError, match=f"(?s){message}.*move it away"):
        vlcs[0].identity(folders)


HOME_CLASSES = ["Alarm_Clock", "Webcam"]
HOME = class_folders(OfficeHome.counts, HOME_CLASSES, each=3)
HOME_ZIP = zipped(beneath("OfficeHomeDataset_10072016", HOME | {"ImageInfo.csv": b""}))


@pytest.fixture
def office_home(monkeypatch):
    return shrunk(OfficeHome, monkeypatch, classes=2, counts=dict.fromkeys(OfficeHome.counts, 6))


def home_parquets():
    # Every image has one name, as may happen where only a file's own name is kept.
    rows = [
        {"image": {"bytes": image, "path": "0.jpg"}, "domain": domain, "label": HOME_CLASSES.index(label)}
        for name, image in HOME.items()
        for domain, label, _ in [name.split("/")]
    ]
    downloads = OfficeHome.mirrors[1].downloads
    return {download.name: parquet(rows[number::3], HOME_CLASSES) for number, download in enumerate(downloads)}


@pytest.mark.parametrize(
    "first",
    [{}, {"office_home.zip": HOME_ZIP[:500]}, {"office_home.zip": zipped(dict(list(HOME.items())[1:]))}],
    ids=["dead", "damaged", "incomplete"],
)
def test_the_next_form_is_tried_and_gives_the_same_rows(tmp_path, folders, monkeypatch, office_home, first):
    published, by_hand = office_home.identity(folders), Folders(tmp_path / "by-hand", tmp_path / "other-cache")
    with mirrored(OfficeHome, tmp_path / "host", first | home_parquets(), monkeypatch):
        data = loaded(office_home, folders)
    assert_holds(data, OfficeHome.counts, HOME_CLASSES, each=3)
    assert office_home.identity(folders) == published
    write_files(by_hand.data / "office_home", HOME)
    assert content(loaded(office_home, by_hand)) == content(data)


def test_when_no_mirror_works_each_cause_and_the_place_for_a_copy_are_named(
    tmp_path, folders, monkeypatch, office_home
):
    # DomainBed's script leaves an empty folder when its link is dead.
    (folders.data / "office_home").mkdir(parents=True)
    with (
        mirrored(OfficeHome, tmp_path / "host", {"office_home.zip": HOME_ZIP[:500]}, monkeypatch),
        pytest.raises(InputError, match=r"(?s)zip cannot be unpacked.*00003.parquet: 404.*copy in \S*data/office_home"),
    ):
        office_home.prepare(folders, [], [])
    assert not folders.entry_path("OfficeHome-files").exists()


@pytest.mark.parametrize(
    "files",
    [
        beneath("office_home", HOME),
        beneath("office_home/OfficeHomeDataset_10072016", HOME),
        {f"OfficeHome/{name.replace('Real World', 'Real_World')}": image for name, image in HOME.items()},
        {f"officehome/{name.replace('Real World', 'realworld')}": image for name, image in HOME.items()},
        {"OfficeHomeDataset_10072016.zip": HOME_ZIP},
    ],
)
def test_a_user_s_copy_is_found_and_left_alone(tmp_path, folders, monkeypatch, office_home, files):
    write_files(folders.data, files)
    before = sorted(folders.data.rglob("*"))
    with mirrored(OfficeHome, tmp_path / "host", {"office_home.zip": HOME_ZIP}, monkeypatch):
        (tmp_path / "host/office_home.zip").unlink()
        assert_holds(loaded(office_home, folders), OfficeHome.counts, HOME_CLASSES, each=3)
    assert sorted(folders.data.rglob("*")) == before


def test_terra_incognita_is_filtered_as_in_domainbed_and_its_editions_differ(tmp_path, folders, monkeypatch):
    places, classes = list(TerraIncognita.counts), ["bird", "empty"]
    counts = dict.fromkeys(places, 2)
    dataset = shrunk(TerraIncognita, monkeypatch, classes=2, counts=counts, other_editions=[dict.fromkeys(places, 4)])
    categories = [{"id": 11, "name": "bird"}, {"id": 30, "name": "empty"}, {"id": 34, "name": "deer"}]
    photographs, parts = {}, {}
    for red, (location, part) in enumerate(
        zip([100, 38, 43, 46, 7], ["train", "cis_val", "cis_test", "trans_val", "trans_test"], strict=True)
    ):
        images = [{"id": f"{red}-{n}", "file_name": f"{red}-{n}.jpg", "location": location} for n in range(3)]
        photographs |= {image["file_name"]: png(red, green, 0) for green, image in enumerate(images)}
        # Two boxes in each photograph.
        boxes = [
            {"image_id": image["id"], "category_id": kind["id"]} for image, kind in zip(images, categories, strict=True)
        ] * 2
        parts[f"{part}_annotations.json"] = json.dumps(
            {"images": images, "annotations": boxes, "categories": categories}
        ).encode()
    files = {
        "eccv_18_annotations.tar.gz": tarred(beneath("eccv_18_annotation_files", parts)),
        "eccv_18_all_images_sm.tar.gz": tarred(beneath("eccv_18_all_images_sm", photographs)),
    }
    with mirrored(TerraIncognita, tmp_path / "host", files, monkeypatch):
        assert_holds(loaded(dataset, folders), places, classes)
    downloaded = dataset.identity(folders)
    write_files(folders.data / "terra_incognita", class_folders(places, classes, each=2))
    assert_holds(loaded(dataset, folders), places, classes, each=2)
    assert dataset.identity(folders) != downloaded


@pytest.mark.parametrize("is_unpacked", [False, True])
def test_domainnet_loses_the_listed_duplicates(tmp_path, folders, monkeypatch, is_unpacked):
    styles, classes = domain_images.DOMAINNET_STYLES, ["axe", "t-shirt"]
    counts = dict.fromkeys(styles, 2)
    dataset = shrunk(DomainNet, monkeypatch, classes=2, counts=counts, other_editions=[counts | {"real": 3}])
    images = class_folders(styles, classes) | {"real/axe/copy.png": png(9, 9, 9)}
    files = {"domain_net_duplicates.txt": b"real/axe/copy.png\n"}
    if is_unpacked:
        write_files(folders.data / "domain_net", images)
        (folders.data / "domain_net/painting/empty_class").mkdir()
    else:
        files |= {f"{s}.zip": zipped({k: v for k, v in images.items() if k.startswith(s)}) for s in styles}
    with mirrored(DomainNet, tmp_path / "host", files, monkeypatch):
        monkeypatch.setattr(domain_images, "DOMAINNET_DUPLICATES", DomainNet.mirrors[0].downloads[0])
        planned, _ = dataset.identity(folders), dataset.disk_needs(folders)
        assert not list(folders.data.rglob("*.txt"))
        assert_holds(loaded(dataset, folders), styles, classes)
    assert dataset.identity(folders) == planned


def test_the_real_office_caltech10_has_the_published_identity(real_data, tmp_path):
    folders = Folders(tmp_path / "data", tmp_path / "cache")
    published = OfficeCaltech10().identity(folders)
    folders.data.mkdir()
    (folders.data / "office_caltech").symlink_to(real_data("office_caltech"))
    assert len(OfficeCaltech10().image_files(folders)) == 2533
    assert OfficeCaltech10().identity(folders) == published


GROUPED = [(split, label, attribute) for split in range(3) for label in (0, 1) for attribute in (0, 1)]
ONE_OF_EACH = {split: [1] * 4 for split in ("train", "valid", "test")}


def assert_grouped(data, classes, attributes):
    """An image's colour is its split, its label and its attribute, as the published table numbers them."""
    for number, environments in enumerate(split(data, ["all"], ["all"], 0.2, seed=0).values()):
        rows = environments["all"]
        found = zip(rows.inputs[:, 4, 4].tolist(), rows.labels, rows.attributes, strict=True)
        assert sorted((*colour, data.classes[y], data.attributes[a]) for colour, y, a in found) == [
            (number, y, a, classes[y], attributes[a]) for y in (0, 1) for a in (0, 1)
        ]


def birds():
    lines = [f"{n},00{y}.Bird/{n}.jpg,{y},{s},{a},/o/ocean/1.jpg" for n, (s, y, a) in enumerate(GROUPED)]
    table = "\n".join(["img_id,img_filename,y,split,place,place_filename", *lines]).encode()
    return {f"00{row[1]}.Bird/{n}.jpg": png(*row) for n, row in enumerate(GROUPED)} | {"metadata.csv": table}


BIRDS_ARCHIVE = {
    "waterbird_complete95_forest2water2.tar.gz": tarred(beneath("waterbird_complete95_forest2water2", birds()))
}


@pytest.mark.parametrize("form", ["authors", "parquet", "wilds"])
def test_waterbirds_in_each_form(tmp_path, folders, monkeypatch, form):
    dataset = shrunk(Waterbirds, monkeypatch, counts=ONE_OF_EACH)
    rows = [{"image": {"bytes": png(s, y, a), "path": f"{s}{y}{a}.jpg"}, "label": y, "place": a} for s, y, a in GROUPED]
    files = {
        "authors": BIRDS_ARCHIVE,
        "parquet": {
            f"waterbirds-{name}.parquet": parquet(rows[4 * n :][:4])
            for n, name in enumerate(["train", "validation", "test"])
        },
        "wilds": {"waterbirds_v1.0.tar.gz": tarred(beneath(".", birds()))},
    }[form]
    planned = dataset.identity(folders)
    with mirrored(Waterbirds, tmp_path / "host", files, monkeypatch):
        assert_grouped(loaded(dataset, folders), ["landbird", "waterbird"], ["land", "water"])
    shutil.rmtree(folders.cache)
    dataset.prepare(folders, [], [])
    assert dataset.identity(folders) == planned


def test_an_archive_that_only_its_name_vouches_for_is_known_by_its_images(folders, monkeypatch):
    dataset = shrunk(Waterbirds, monkeypatch, counts=ONE_OF_EACH, mirrors=Waterbirds.mirrors[:1])
    published = dataset.identity(folders)
    write_files(folders.data, BIRDS_ARCHIVE)
    dataset.prepare(folders, [], [])
    unpacked = dataset.identity(folders)
    write_files(folders.data / "waterbirds_v1.0", birds())
    assert dataset.identity(folders) == unpacked != published


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b",place,", b",a,", "no column 'place'"),
        (b"0.jpg,0,0,0", b"0.jpg,0,7,0", "unknown value"),
        (b"0.jpg,0,0,0", b"0.jpg,0,2,0", r"test \(landbird, land\) has 2 images, not 1"),
        (b"/0.jpg", b"/gone.jpg", "1 of its 12 images are missing"),
        (b"/0.jpg", b"/1.jpg", "names only 11 files"),
    ],
)
def test_an_altered_table_is_refused(folders, monkeypatch, old, new, message):
    write_files(folders.data / "waterbirds", birds() | {"metadata.csv": birds()["metadata.csv"].replace(old, new)})
    with pytest.raises(InputError, match=message):
        shrunk(Waterbirds, monkeypatch, counts=ONE_OF_EACH).identity(folders)


def test_waterbirds_real_table_has_the_twelve_official_counts(real_data, tmp_path):
    folders = Folders(tmp_path / "data", tmp_path / "cache")
    # This copy of the table has other column names.
    _, *lines = gzip.decompress((real_data("Waterbirds-metadata") / "metadata.csv.gz").read_bytes()).splitlines()
    files = dict.fromkeys((line.split(b",")[1].decode() for line in lines), b"")
    write_files(
        folders.data / "waterbirds",
        files | {"metadata.csv": b"\n".join([b"img_id,img_filename,split,y,place", *lines])},
    )
    images = Waterbirds().image_files(folders)
    counts = Counter((file.split, file.label, file.attribute) for file in images)
    assert [counts[group] for group in sorted(counts)] == [
        2255,
        2255,
        642,
        642,
        3498,
        184,
        56,
        1057,
        467,
        466,
        133,
        133,
    ]
    assert {file.label for file in images if "Albatross" in file.path.name} == {"waterbird"}


@pytest.mark.parametrize("form", ["authors", "wilds", "kaggle"])
def test_celeba_in_each_form(tmp_path, folders, monkeypatch, form):
    dataset = shrunk(CelebA, monkeypatch, counts=ONE_OF_EACH)
    images = beneath("img_align_celeba", {f"{n:06}.jpg": png(*row) for n, row in enumerate(GROUPED)})
    attributes = "".join(f"{n:06}.jpg  1 {2 * y - 1:2} {2 * a - 1:2}\r\n" for n, (_, y, a) in enumerate(GROUPED))
    partition = "".join(f"{n:06}.jpg {row[0]}\r\n" for n, row in enumerate(GROUPED))
    tables = {
        f"{name}.csv": "\n".join(",".join(line.split()) for line in [header, *text.splitlines()]).encode()
        for name, header, text in [
            ("list_attr_celeba", "image_id Bald Blond_Hair Male", attributes),
            ("list_eval_partition", "image_id partition", partition),
        ]
    }
    files = {
        "list_attr_celeba.txt": f"12\r\nBald Blond_Hair Male \r\n{attributes}".encode(),
        "list_eval_partition.txt": partition.encode(),
        "img_align_celeba.zip": zipped(images),
    }
    if form == "kaggle":
        write_files(folders.data / "celeba", tables | beneath("img_align_celeba", images))
    files = {"authors": files, "wilds": {"celebA_v1.0.tar.gz": tarred(tables | images)}, "kaggle": {}}[form]
    with mirrored(CelebA, tmp_path / "host", files, monkeypatch):
        assert_grouped(loaded(dataset, folders), ["not blond", "blond"], ["female", "male"])


@pytest.mark.parametrize("form", ["parquet", "wilds"])
def test_camelyon17_trains_on_three_hospitals_and_chooses_its_step_on_a_fourth(tmp_path, folders, monkeypatch, form):
    counts = {"train": 42, "valid": 6, "hospital 1": 16, "hospital 2": 16}
    dataset, shards = shrunk(Camelyon17, monkeypatch, counts=counts), {"train": [], "validation": [], "test": []}
    patches, lines = {}, [",patient,node,x_coord,y_coord,tumor,slide,center,split"]
    for hospital, n in np.ndindex(5, 16):
        is_valid, image = int(n >= 14), png(hospital, n % 2, n)
        patches[f"patches/patient_00{hospital}_node_4/patch_patient_00{hospital}_node_4_x_{n}_y_7.png"] = image
        lines.append(f"{len(lines)},00{hospital},4,{n},7,{n % 2},0,{hospital},{is_valid}")
        row = {"image": {"bytes": image, "path": None}, "label": n % 2, "center": hospital, "patient": hospital}
        name = "test" if hospital == 2 else "validation" if hospital == 1 or is_valid else "train"
        shards[name].append(row | {"node": 4, "x_coord": n, "y_coord": 7})
    files = {
        f"camelyon17-{name}-{n:05}-of-{count:05}.parquet": parquet(shards[name][n::count])
        for name, count in [("train", 14), ("validation", 3), ("test", 4)]
        for n in range(count)
    }
    if form == "wilds":
        files = {"camelyon17_v1.0.tar.gz": tarred(patches | {"metadata.csv": "\n".join(lines).encode()})}
    with mirrored(Camelyon17, tmp_path / "host", files, monkeypatch):
        _, [record] = train(tmp_path, sweep("Camelyon17: {image_size: 8, model: mlp}"))
    assert {split: {name: scores["n"] for name, scores in by.items()} for split, by in record["scores"].items()} == {
        "id_train": dict.fromkeys("034", 14),
        "id_valid": dict.fromkeys("034", 2),
        "ood_valid": {"1": 16},
        "ood_test": {"2": 16},
    }
    assert record["spec"]["settings"]["best"] == "ood_valid/acc"
    assert {(row[1], row[3]) for row in content(loaded(dataset, folders))["2"]} == {(0, "normal"), (1, "tumor")}


@pytest.mark.parametrize(
    ("kind", "size", "steps", "edge"),
    [
        (VLCS, (500, 333), [transforms.Resize((224, 224))], 0),
        (Waterbirds, (500, 333), [transforms.Resize((256, 256)), transforms.CenterCrop(224)], 0),
        (CelebA, (178, 218), [transforms.CenterCrop(178), transforms.Resize(224)], 1),
    ],
)
def test_images_are_the_literature_s_by_torchvision_even_if_truncated(monkeypatch, kind, size, steps, edge):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)).save(
        file, "JPEG", exif=exif
    )
    ours = read_image(truncated := file.getvalue()[:-3000], kind().decoding()).pixels
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    theirs = np.asarray(transforms.Compose(steps)(Image.open(io.BytesIO(truncated)).convert("RGB")))
    # Where they crop first, their outermost rows cannot blend with what was cut off.
    assert np.abs(ours.astype(int) - theirs)[edge : 224 - edge].max() <= 1


def test_domainbed_s_colored_mnist_has_its_sizes_order_and_rates(real_data):
    real_data("MNIST")
    data, folders = loaded(DomainBedColoredMNIST(), Folders.choose()), Folders.choose()
    images, digits = map(
        np.concatenate, zip(*(mnist.read_mnist(folders, part) for part in ("train", "t10k")), strict=True)
    )
    assert DomainBedColoredMNIST().environments() == list(data.environments) == ["+90%", "+80%", "-90%"]
    assert sorted(np.concatenate([rows.rows % 70_000 for rows in data.environments.values()])) == list(range(70_000))
    for rows, size, flips in zip(data.environments.values(), (23_334, 23_333, 23_333), (0.1, 0.2, 0.9), strict=True):
        inputs = rows.inputs
        assert inputs.shape == (size, 28, 28, 2)
        np.testing.assert_array_equal(inputs[:100].sum(axis=3), images[rows.rows[:100] % 70_000])
        assert np.mean(inputs[..., 1].any(axis=(1, 2)) != rows.labels) == pytest.approx(flips, abs=0.01)
        assert np.mean((digits[rows.rows % 70_000] < 5) != rows.labels) == pytest.approx(0.25, abs=0.01)
