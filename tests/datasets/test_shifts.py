import bz2
import gzip
import hashlib
import io
import zipfile
from dataclasses import replace

import numpy as np
import pandas
import pytest
from scipy import ndimage
from scipy.io import savemat
from skimage import morphology, transform
from support import TINY, plan, serving_folder, train
from table_support import table

from shiftsweep.datasets.builtin import mnist
from shiftsweep.datasets.builtin.rotated import RotatedDigits
from shiftsweep.datasets.builtin.shifts import corruptions, morpho, published
from shiftsweep.datasets.builtin.shifts.dataset import CORRUPTION_NAMES, GENERATED_KINDS, GROUPS, MNISTShifts
from shiftsweep.datasets.builtin.shifts.generated import generate
from shiftsweep.datasets.core.errors import InputError
from shiftsweep.datasets.loading.splits import split
from shiftsweep.datasets.storage.folders import Folders

SHIFTS = TINY.replace("RotatedDigits: {}", "MNISTShifts: {}")
IMAGES, LABELS = np.random.default_rng(0).integers(256, size=(6, 28, 28), dtype=np.uint8), np.array([0, 1, 2, 3, 9, 0])


@pytest.fixture(scope="module")
def digits():
    images, labels = RotatedDigits().digits(None)
    return np.pad(images[:12], ((0, 0), (6, 6), (6, 6))), labels[:12]


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def written(write, *arguments):
    write(content := io.BytesIO(), *arguments)
    return content.getvalue()


@pytest.fixture
def download(tmp_path, monkeypatch):
    """Serve bytes in place of a published file, and read environments through the whole download path."""

    def read(source, content, *names, path="file"):
        (tmp_path / "file").write_bytes(content)
        with serving_folder(tmp_path) as address:
            served = {"urls": (f"{address}/{path}",), "checksum": f"md5:{hashlib.md5(content).hexdigest()}"}
            monkeypatch.setitem(published.DOWNLOADS, source, replace(published.DOWNLOADS[source], **served))
            entry = MNISTShifts().prepare(Folders(tmp_path / "data", tmp_path / "cache"), [], list(names))
        return [
            (examples.inputs[..., 0], examples.labels.tolist())
            for examples in MNISTShifts().load(entry, 0).environments.values()
        ]

    return read


def test_mnist_c_reads_the_test_part_of_its_own_folder_and_never_identity(download):
    members = {
        f"mnist_c/{folder}/{part}_{name}.npy": written(
            np.save, array if (folder, part) == ("fog", "test") else 0 * array
        )
        for folder in ("identity", "fog")
        for part in ("train", "test")
        for name, array in (("images", IMAGES[..., None]), ("labels", LABELS))
    }
    [(images, labels)] = download("MNIST-C", zipped(members), "mnist-c-fog")
    assert (images.tolist(), labels) == (IMAGES.tolist(), LABELS.tolist())
    assert len(GROUPS["mnist-c"]) == 15
    assert tuple(corruptions.CORRUPTIONS) == CORRUPTION_NAMES


def test_morpho_mnist_with_and_without_its_unperturbed_third(download):
    arrays = {"images-idx3": (16, IMAGES), "labels-idx1": (8, LABELS), "pert-idx1": (8, np.array([0, 1, 2, 0, 1, 2]))}
    members = {
        f"global/t10k-{name}-ubyte.gz": gzip.compress(bytes(n) + a.astype(np.uint8).tobytes())
        for name, (n, a) in arrays.items()
    }
    whole, changed = download("Morpho-MNIST-global", zipped(members), "morpho-global", "morpho-global-changed")
    assert (whole[1], changed[1]) == (LABELS.tolist(), [1, 2, 9, 0])
    np.testing.assert_array_equal(changed[0], IMAGES[[1, 2, 4, 5]])


def test_background_images_are_stored_transposed_with_the_label_last(download):
    rows = np.column_stack([IMAGES.swapaxes(1, 2).reshape(6, -1) / 255, LABELS])
    [(images, labels)] = download(
        "MNIST-background",
        zipped({"mnist_background_images_test.amat": written(np.savetxt, rows)}),
        "background-images",
    )
    assert (images.tolist(), labels) == (IMAGES.tolist(), LABELS.tolist())


def test_svhn_has_samples_last_and_ten_for_zero(download):
    pixels = np.zeros((32, 32, 3, 3), np.uint8)
    pixels[:16, :, :, 1] = 200
    [(images, labels)] = download(
        "SVHN", written(savemat, {"X": pixels, "y": np.array([[10], [1], [9]], np.uint8)}), "svhn"
    )
    assert (labels, images[1, 2, 25], images[1, 25, 2], images[0].max()) == ([0, 1, 9], 200, 0, 0)


def test_usps_from_libsvm_equals_the_real_file(download, real_data):
    rows = np.loadtxt(real_data("USPS") / "zip.test.gz")[:30]
    text = "".join(
        f"{row[0] + 1:.0f} " + " ".join(f"{n}:{v:f}" for n, v in enumerate(row[1:], 1) if v) + "\n" for row in rows
    )
    [(images, labels)] = download("USPS", bz2.compress(text.encode()), "usps")
    real_images, real_labels = published.usps(Folders.choose())
    assert (len(real_images), labels[:3]) == (2007, [9, 6, 3])
    assert (images.tolist(), labels) == (real_images[:30].tolist(), real_labels[:30].tolist())


def test_a_dead_link_names_the_file_to_fetch(download):
    with pytest.raises(InputError, match=r"(?s)404.*Put a copy at .*SVHN/test_32x32.mat by hand"):
        download("SVHN", b"", "svhn", path="gone")


@pytest.mark.parametrize("name", [name for name in GENERATED_KINDS if name != "label_shift"])
def test_generated_shifts_are_seeded_and_grow_with_severity(digits, name):
    start = generate("plain", 1, digits, "t10k")[0] if name in morpho.PERTURBATIONS else digits[0]
    (mild, _), (strong, labels), (again, _) = (generate(name, severity, digits, "t10k") for severity in (0.25, 1, 1))
    assert (strong.dtype, strong.shape, labels.tolist()) == (np.uint8, digits[0].shape, digits[1].tolist())
    np.testing.assert_array_equal(strong, again)
    assert np.abs(mild - start.astype(int)).mean() < np.abs(strong - start.astype(int)).mean()


def test_warps_agree_with_scikit_image(digits):
    image, centre = digits[0][3] / 255, np.array([13.5, 13.5])
    for corruption, matrices in [
        (corruptions.shear, [[[1, -np.sin(s)], [0, np.cos(s)]] for s in (0.4, -0.4)]),
        (corruptions.scale, [np.eye(2) / 0.7]),
    ]:
        maps = [np.vstack([np.column_stack([m, centre - m @ centre]), [0, 0, 1]]) for m in map(np.array, matrices)]
        ours = corruption(image, np.random.default_rng(0), 1)
        assert any(np.allclose(ours, transform.warp(image, matrix, order=1)) for matrix in maps)


def test_thinning_and_thickening_are_erosion_and_dilation_by_a_disk(digits):
    for stroke in morpho.strokes(digits[0][:3]):
        thin, thick = (morphology.disk(int(amount * 4 * stroke.thickness / 2)) for amount in (0.7, 1))
        np.testing.assert_array_equal(morpho.thin(stroke, None, 1), ndimage.binary_erosion(stroke.ink, thin))
        np.testing.assert_array_equal(morpho.thick(stroke, None, 1), ndimage.binary_dilation(stroke.ink, thick))


def test_morpho_measurements_match_the_published_table(real_data):
    real_data("MNIST")
    expected = pandas.read_csv(real_data("Morpho-MNIST-measurements") / "plain-t10k.csv.gz")[:200]
    images, labels = mnist.read_mnist(Folders.choose(), "t10k")
    strokes = list(morpho.strokes(generate("plain", 1, (images[:200], labels[:200]), "t10k")[0]))
    assert np.abs(expected.thickness - [stroke.thickness for stroke in strokes]).mean() < 0.07
    assert np.abs(expected.area - [stroke.area for stroke in strokes]).mean() < 0.7


def test_label_shift_changes_only_the_priors():
    labels = np.arange(10_000) % 10
    rows, kept = generate("label_shift", 1, (np.arange(10_000), labels), "t10k")
    assert (np.bincount(kept).max(), np.bincount(kept).min(), len(set(rows))) == (1000, 10, len(rows))
    np.testing.assert_array_equal(labels[rows], kept)


def test_training_on_several_shifts_shares_no_digit_between_environments_or_with_the_test(real_data, tmp_path):
    real_data("MNIST")
    train_envs, test_envs = ["mnist", "rotate-30"], ["mnist-test", "gen-stripe", "gen-stripe@0.5"]
    splits = split(
        MNISTShifts().load(MNISTShifts().prepare(Folders.choose(), train_envs, test_envs), 0),
        train_envs,
        test_envs,
        0.2,
        0,
    )
    rows = np.concatenate([examples.rows for name in ("id_train", "id_valid") for examples in splits[name].values()])
    assert (sorted(rows), len(splits["ood_test"]["gen-stripe"].all_inputs)) == (list(range(60_000)), 10_000)
    results, _ = train(tmp_path, SHIFTS + "  V-REx: {}", f"train_envs={train_envs}", f"test_envs={test_envs}")
    assert "OOD-Test ECE, corruption (generated)" in table(results)


def test_published_test_sets_cannot_train(tmp_path):
    with pytest.raises(InputError, match="'svhn' can only be tested on"):
        plan(tmp_path, SHIFTS, "train_envs=[mnist, svhn]", "test_envs=[usps]")
