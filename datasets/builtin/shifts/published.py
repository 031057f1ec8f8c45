"""The published sets of the shift study, each read into MNIST's form: uint8, 28×28, labels 0 to 9."""

import bz2
import gzip
import io
from pathlib import Path

import numpy as np
from PIL import Image

from ...core.errors import InputError
from ...storage.archives import read_member
from ...storage.downloads import WRONG_CHECKSUM, Download, verified_content
from ...storage.folders import Folders
from ..mnist import Digits

DRIVE = "https://drive.google.com/uc?export=download&id="
DOWNLOADS = {
    "MNIST-C": Download(
        "mnist_c.zip",
        ("https://zenodo.org/record/3239543/files/mnist_c.zip",),
        "sha256:af9ee8c6a815870c7fdde5af84c7bf8db0bcfa1f41056db83871037fba70e493",
    ),
    "Morpho-MNIST-global": Download(
        "global.zip", (DRIVE + "1fFGJW0IHoBmLuD6CEKCB8jz3Y5LJ5Duk",), "md5:0584bd1e0e359b96c88d1b719a5959db"
    ),
    "Morpho-MNIST-local": Download(
        "local.zip", (DRIVE + "1ECYmtpPvGH0AkK0JfrGfA2FpOCZK1VX2",), "md5:cce1064561c19bc8b05f6c2d9a1f962e"
    ),
    "MNIST-background": Download(
        "mnist_background_images.zip",
        ("https://www.iro.umontreal.ca/~lisa/icml2007data/mnist_background_images.zip",),
        "sha1:fb6fce9ed6372e0068ff7cb3e7b9e78dbda7ceae",
    ),
    "SVHN": Download(
        "test_32x32.mat",
        ("http://ufldl.stanford.edu/housenumbers/test_32x32.mat",),
        "sha256:cdce80dfb2a2c4c6160906d0bd7c68ec5a99d7ca4831afa54f09182025b6a75b",
    ),
    "USPS": Download(
        "usps.t.bz2",
        ("https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass/usps.t.bz2",),
        "md5:8ea070ee2aca1ac39742fdd1ef5ed118",
    ),
}
ZIP_TEST = Download("zip.test.gz", urls=())
"""Another common form of the USPS test digits, which is read if it is there."""
ZIP_TEST_MD5 = "ec27c60f11cf4a80de34679dd9108b4d"
"""Of its content."""


def raw_copies(folders: Folders) -> dict[str, Path]:
    files = [*DOWNLOADS.items(), ("USPS", ZIP_TEST)]
    return {f"{name}/{file.name}": copy for name, file in files if (copy := file.find(folders, name))}


def _fetch(name: str, folders: Folders) -> Path:
    return DOWNLOADS[name].find_or_fetch(folders, name)


def _resized(images: np.ndarray, size: int) -> np.ndarray:
    grey = (Image.fromarray(image).convert("L") for image in images)
    return np.stack([np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)) for image in grey])


def mnist_c(folders: Folders, corruption: str) -> Digits:
    archive = _fetch("MNIST-C", folders)
    images, labels = (
        np.load(io.BytesIO(read_member(archive, f"{corruption}/test_{part}.npy"))) for part in ("images", "labels")
    )
    return Digits(images.reshape(-1, 28, 28), labels)


def morpho_mnist(folders: Folders, scope: str, changed_only: bool) -> Digits:
    """A third of each published set is unperturbed. `changed_only` leaves that out."""
    archive = _fetch(f"Morpho-MNIST-{scope}", folders)
    images, labels, perturbation = (
        np.frombuffer(gzip.decompress(read_member(archive, f"t10k-{name}-ubyte.gz")), np.uint8, offset=header)
        for name, header in (("images-idx3", 16), ("labels-idx1", 8), ("pert-idx1", 8))
    )
    rows = perturbation > 0 if changed_only else slice(None)
    return Digits(images.reshape(-1, 28, 28)[rows], labels[rows])


def background_images(folders: Folders) -> Digits:
    text = read_member(_fetch("MNIST-background", folders), "mnist_background_images_test.amat")
    table = np.loadtxt(io.BytesIO(text), dtype=np.float32, ndmin=2)
    # Stored column by column, with the label last.
    images = table[:, :-1].reshape(-1, 28, 28).swapaxes(1, 2)
    return Digits(np.round(255 * images).astype(np.uint8), table[:, -1])


def svhn(folders: Folders) -> Digits:
    from scipy.io import loadmat

    content = loadmat(_fetch("SVHN", folders))
    # The sample axis is last, and the label 10 means the digit 0.
    return Digits(_resized(np.ascontiguousarray(np.moveaxis(content["X"], -1, 0)), 28), content["y"].ravel() % 10)


def usps(folders: Folders) -> Digits:
    copy = ZIP_TEST.find(folders, "USPS")
    values, labels = _zip_test(copy) if copy else _libsvm(_fetch("USPS", folders))
    images = np.round((values.round(3) + 1) * 127.5).astype(np.uint8).reshape(-1, 16, 16)
    # USPS digits fill their frame. Fit them to MNIST's 20×20 box, so that the shift is in style and not in size.
    return Digits(np.pad(_resized(images, 20), ((0, 0), (4, 4), (4, 4))), labels)


def _zip_test(path: Path) -> tuple[np.ndarray, np.ndarray]:
    content = verified_content(path, ZIP_TEST_MD5)
    if content is None:
        raise InputError(f"{path} has the {WRONG_CHECKSUM}. Replace or delete it.")
    table = np.loadtxt(io.BytesIO(content))
    return table[:, 1:], table[:, 0]


def _libsvm(path: Path) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.datasets import load_svmlight_file

    with bz2.open(path) as file:
        values, labels = load_svmlight_file(file, n_features=256, zero_based=False)
    return values.toarray(), labels - 1
