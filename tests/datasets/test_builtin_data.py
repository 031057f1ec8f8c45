import gzip
import hashlib
import io
import shutil
from dataclasses import replace

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import TINY, serving_folder, train
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import RandomResizedCrop, functional

from shiftsweep.datasets.builtin import mnist
from shiftsweep.datasets.builtin.colored import ColoredMNIST
from shiftsweep.datasets.builtin.domain_images import PACS
from shiftsweep.datasets.builtin.rotated import RotatedDigits, RotatedMNIST
from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.inputs import Augmentation
from shiftsweep.datasets.loading.augment import apply_augmentation, draw_augmentation
from shiftsweep.datasets.loading.batches import training_batch
from shiftsweep.datasets.loading.feed import Feed
from shiftsweep.datasets.loading.samplers import Sampler
from shiftsweep.datasets.loading.splits import split
from shiftsweep.datasets.storage.downloads import Download
from shiftsweep.datasets.storage.folders import Folders
from shiftsweep.trainables.models.backbones import ResNet18


@pytest.fixture
def folders(tmp_path):
    (tmp_path / "data").mkdir()
    return Folders(tmp_path / "data", tmp_path / "cache")


def opened(dataset, seed=0):
    return dataset.load(dataset.prepare(Folders.choose(), [], []), seed)


def test_no_digit_is_in_two_splits_or_environments_and_seeds_deal_differently():
    splits = split(opened(RotatedDigits()), ["0", "15", "30", "45", "60"], ["75"], 0.2, seed=0)
    rows = np.concatenate([examples.rows for environments in splits.values() for examples in environments.values()])
    assert sorted(rows) == list(range(1797))
    assert (len(splits["id_train"]["0"]), len(splits["id_valid"]["0"])) == (240, 60)
    assert set(opened(RotatedDigits(), seed=1).environments["75"].rows) != set(splits["ood_test"]["75"].rows)


def test_rotated_mnist_is_torchvision_s_rotation_of_all_70000(real_data):
    real_data("MNIST")
    dataset = RotatedMNIST(angles=(0, 75))
    data, (upright, labels) = opened(dataset), dataset.digits(Folders.choose())
    assert [len(examples) for examples in data.environments.values()] == [35_000, 35_000]
    some = data.environments["75"].take(slice(20))
    for row, image in zip(some.rows, some.inputs, strict=True):
        expected = functional.rotate(Image.fromarray(upright[row]), 75, InterpolationMode.BILINEAR, fill=0)
        np.testing.assert_array_equal(image[..., 0], expected)
    np.testing.assert_array_equal(some.labels, labels[some.rows])


def test_colored_mnist_has_arjovsky_s_rates(real_data):
    real_data("MNIST")
    digits = mnist.read_mnist(Folders.choose(), "train")[1]
    for examples, size, flips in zip(
        opened(ColoredMNIST()).environments.values(), (25e3, 25e3, 1e4), (0.2, 0.1, 0.9), strict=True
    ):
        assert examples.inputs.shape == (size, 14, 14, 2)
        assert np.mean(examples.inputs.sum(axis=(1, 2)).argmax(axis=1) != examples.labels) == pytest.approx(
            flips, abs=0.01
        )
        assert np.mean((digits[examples.rows % 60_000] < 5) != examples.labels) == pytest.approx(0.25, abs=0.015)


@pytest.mark.parametrize(
    ("name", "pack"),
    [("MNIST/raw/{}", bytes), ("MNIST/{}.gz", lambda content: gzip.compress(content, 1)), ("MNIST/{dotted}", bytes)],
)
def test_copies_of_mnist_are_found_and_the_data_folder_is_left_alone(real_data, folders, name, pack):
    for source in real_data("MNIST").glob("t10k*"):
        target = folders.data / name.format(source.stem, dotted=source.stem.replace("-idx", ".idx"))
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(pack(gzip.decompress(source.read_bytes())))
    before = sorted(folders.data.rglob("*"))
    assert mnist.read_mnist(folders, "t10k")[1][:3].tolist() == [7, 2, 1]
    assert sorted(folders.data.rglob("*")) == before


def test_mnist_downloads_once_from_the_mirror_that_works_into_a_writable_folder(real_data, folders, monkeypatch):
    folders.data.chmod(0o555)
    with serving_folder(real_data("MNIST")) as address:
        monkeypatch.setattr(mnist, "MIRRORS", (f"{address}/dead/", f"{address}/"))
        assert len(mnist.read_mnist(folders, "t10k")[0]) == 10_000
    assert len(mnist.read_mnist(folders, "t10k")[0]) == 10_000
    assert not list(folders.data.iterdir())


@pytest.mark.parametrize(
    "content", [b"<html>Forbidden</html>", gzip.compress(bytes(range(256)) * 50)[:100]], ids=["page", "half"]
)
def test_a_bad_archive_is_named_and_leaves_no_cache_entry(tmp_path, folders, monkeypatch, content):
    name = "train-images-idx3-ubyte.gz"
    (tmp_path / name).write_bytes(content)
    with serving_folder(tmp_path) as address:
        monkeypatch.setattr(mnist, "MIRRORS", (f"{address}/",))
        with pytest.raises(InputError, match=f"(?s)wrong checksum.*Put a copy at .*MNIST/{name}"):
            RotatedMNIST().prepare(folders, [], [])
    assert not (folders.data / "MNIST" / name).exists()
    shutil.copy(tmp_path / name, folders.data / "MNIST")
    with pytest.raises(InputError, match=f"{name} has the wrong checksum.*by hand"):
        RotatedMNIST().prepare(folders, [], [])
    assert not [path for path in (folders.cache / "decoded").iterdir() if path.is_dir()]


def test_an_incomplete_pacs_is_refused(real_data, folders):
    (folders.data / "PACS").symlink_to(real_data("PACS-sample"))
    with pytest.raises(InputError, match=r"(?s)420 of 9,991.*art_painting/dog has 15 images, not 379"):
        PACS().identity(folders)


def test_pacs_from_its_download_equals_pacs_from_a_folder(tmp_path, folders, monkeypatch):
    rows, by_hand = [], Folders(tmp_path / "by-hand", tmp_path / "other-cache")
    for shade, style in enumerate(PACS.counts):
        for label, name in enumerate(PACS.classes):
            Image.new("RGB", (9, 9), (shade, label, 0)).save(file := io.BytesIO(), "PNG")
            rows.append({"image": {"bytes": file.getvalue(), "path": "pic_001.png"}, "domain": style, "label": label})
            (folder := by_hand.data / "PACS" / style / name).mkdir(parents=True)
            (folder / "other-name.png").write_bytes(file.getvalue())
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "p")
    monkeypatch.setattr(PACS, "counts", {style: [1] * 7 for style in PACS.counts})
    dataset, checksum = PACS(image_size=8), hashlib.sha256((tmp_path / "p").read_bytes()).hexdigest()
    with serving_folder(tmp_path) as address:
        download = Download("pacs.parquet", (f"{address}/p",), f"sha256:{checksum}")
        monkeypatch.setattr(PACS, "mirrors", [replace(PACS.mirrors[0], downloads=[download])])
        sketch = dataset.load(dataset.prepare(folders, [], []), 0).environments["sketch"]
    assert sketch.inputs[:, 0, 0].tolist() == [[3, label, 0] for label in sketch.labels]
    assert dataset.identity(folders) == dataset.identity(by_hand) != PACS.published_content


def test_pretrained_resnet_learns_real_photographs_at_once(real_data, tmp_path):
    root = real_data("PACS-sample")
    try:
        ResNet18().prepare(Folders.choose())
    except InputError as error:
        pytest.skip(str(error))
    block = f"P: {{use: ImageFolder, root: '{root}', image_size: 96, train_envs: photo, test_envs: art_painting}}"
    overrides = ("model=resnet18", "lr=1e-4", "batch_size=16", "augment=true", "eval_every=99")
    _, [record] = train(tmp_path, TINY.replace("RotatedDigits: {}", block), *overrides)
    assert record["scores"]["id_valid"]["photo"]["acc"] > 0.6


@given(st.integers(0, 2**31), st.sampled_from([1, 3]))
def test_augmentation_is_torchvision_s_for_each_image(seed, channels):
    torch.manual_seed(seed)
    images, draw = torch.rand(6, channels, 14, 12), draw_augmentation(np.random.default_rng(seed), 6, 14, 12)
    adjust = (
        functional.adjust_brightness,
        functional.adjust_contrast,
        functional.adjust_saturation,
        functional.adjust_hue,
    )
    for n, ours in enumerate(apply_augmentation(images.clone(), draw)):
        image = functional.resized_crop(images[n], *map(int, draw.box[n]), [14, 12], antialias=False)
        image = functional.horizontal_flip(image) if draw.flip[n] else image
        for number in draw.order[n]:
            image = adjust[number](image, float(draw.jitter[n, number]))
        torch.testing.assert_close(
            ours, functional.rgb_to_grayscale(image, channels) if draw.grey[n] else image, atol=1e-4, rtol=0
        )


def test_crops_are_drawn_as_torchvision_draws_them():
    torch.manual_seed(0)
    theirs = np.array(
        [RandomResizedCrop.get_params(torch.empty(3, 224, 224), (0.7, 1), (3 / 4, 4 / 3)) for _ in range(3000)]
    )
    draw = draw_augmentation(np.random.default_rng(0), 3000, 224, 224)
    np.testing.assert_allclose([draw.box.mean(0), draw.box.std(0)], [theirs.mean(0), theirs.std(0)], atol=1.2)
    assert (draw.flip.mean(), draw.grey.mean()) == pytest.approx((0.5, 0.1), abs=0.03)


def test_copies_of_one_image_in_a_batch_are_augmented_apart():
    one = {"0": opened(RotatedDigits()).environments["0"].take(slice(1))}
    assert len(training_batch(Sampler(one, 8), Augmentation(), 0, 1, Feed()).inputs.unique(dim=0)) == 8
