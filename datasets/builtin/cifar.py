"""CIFAR-10 (Krizhevsky 2009), tested on CIFAR-10-C (Hendrycks and Dietterich 2019) and 10.1 (Recht et al. 2018)."""

import io
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..base import Outline
from ..core.errors import InputError
from ..storage.archives import read_member
from ..storage.downloads import WRONG_CHECKSUM, Download, has_md5, hugging_face_url
from ..storage.folders import DiskNeeds, Folders
from .shifts.study import TRAIN, Shift, ShiftStudy

Images = tuple[np.ndarray, np.ndarray]
"""uint8 of shape (n, 32, 32, 3), and the labels."""
PLACES = ("CIFAR10", "cifar10", "cifar-10", "CIFAR-10.1")


@dataclass(frozen=True)
class Package:
    """An archive whose files are each verified as they are read, whether or not it has been unpacked."""

    archive: Download
    folder: str
    md5: Mapping[str, str]

    def read(self, folders: Folders, name: str) -> bytes:
        if source := self._unpacked(folders, name):
            content = source.read_bytes()
        else:
            source = self.archive.find(folders, *PLACES) or self.archive.fetch(folders.downloads / PLACES[0])
            content = read_member(source, name)
        if not has_md5(content, self.md5[name]):
            what = source if source.name == name else f"{name} in {source}"
            raise InputError(f"{what} has the {WRONG_CHECKSUM}. Replace it, or delete it to download it again.")
        return content

    def copies(self, folders: Folders) -> dict[str, Path]:
        unpacked = {f"{self.folder}/{name}": path for name in self.md5 if (path := self._unpacked(folders, name))}
        archive = self.archive.find(folders, *PLACES)
        return {self.archive.name: archive} if archive and len(unpacked) < len(self.md5) else unpacked

    def _unpacked(self, folders: Folders, name: str) -> Path | None:
        return next(iter(folders.find(*(f"{place}/{self.folder}/{name}" for place in (*PLACES, ".")))), None)


# The checksums are torchvision's.
CLEAN = Package(
    Download(
        "cifar-10-python.tar.gz",
        (
            "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
            hugging_face_url("MIT-OL-AI-D/cifar-10-python", "main", "cifar-10-python.tar.gz"),
        ),
        "md5:c58f30108f718f92721af3b95e74349a",
    ),
    "cifar-10-batches-py",
    {
        "data_batch_1": "c99cafc152244af753f735de768cd75f",
        "data_batch_2": "d4bba439e000b95fd0a9bffe97cbabec",
        "data_batch_3": "54ebc095f3ab1f0389bbae665268c751",
        "data_batch_4": "634d18415352ddfa80567beed471001a",
        "data_batch_5": "482c414d41f54cd18b22e5b47cb7c3cb",
        "test_batch": "40351d587109b95175f43aff81a1287e",
    },
)
# The checksums are torch-uncertainty's.
CORRUPTED = Package(
    Download(
        "CIFAR-10-C.tar",
        (
            "https://zenodo.org/record/2535967/files/CIFAR-10-C.tar",
            hugging_face_url("torch-uncertainty/CIFAR-C", "main", "CIFAR-10-C.tar"),
        ),
        "md5:56bf5dcef84df0e2308c6dcbcbbd8499",
    ),
    "CIFAR-10-C",
    {
        "brightness.npy": "0a81ef75e0b523c3383219c330a85d48",
        "contrast.npy": "3c8262171c51307f916c30a3308235a8",
        "defocus_blur.npy": "7d1322666342a0702b1957e92f6254bc",
        "elastic_transform.npy": "9421657c6cd452429cf6ce96cc412b5f",
        "fog.npy": "7b397314b5670f825465fbcd1f6e9ccd",
        "frost.npy": "31f6ab3bce1d9934abfb0cc13656f141",
        "gaussian_blur.npy": "c33370155bc9b055fb4a89113d3c559d",
        "gaussian_noise.npy": "ecaf8b9a2399ffeda7680934c33405fd",
        "glass_blur.npy": "7361fb4019269e02dbf6925f083e8629",
        "impulse_noise.npy": "2090e01c83519ec51427e65116af6b1a",
        "jpeg_compression.npy": "2b9cc4c864e0193bb64db8d7728f8187",
        "labels.npy": "c439b113295ed5254878798ffe28fd54",
        "motion_blur.npy": "fffa5f852ff7ad299cfe8a7643f090f4",
        "pixelate.npy": "0f14f7e2db14288304e1de10df16832f",
        "saturate.npy": "1cfae0964219c5102abbb883e538cc56",
        "shot_noise.npy": "3a7239bb118894f013d9bf1984be7f11",
        "snow.npy": "bb238de8555123da9c282dea23bd6e55",
        "spatter.npy": "8a5a3903a7f8f65b59501a6093b4311e",
        "speckle_noise.npy": "ef00b87611792b00df09c0b0237a1e30",
        "zoom_blur.npy": "6ea8e63f1c5cdee1517533840641641b",
    },
)
NEW_HOST = "https://raw.githubusercontent.com/modestyachts/CIFAR-10.1/d9982abb0bfc4846b8d13a11e66b887d946205d0/datasets"
NEW_TEST_SET = [
    Download(name, (f"{NEW_HOST}/{name}",), f"sha256:{checksum}")
    for name, checksum in [
        ("cifar10.1_v6_data.npy", "2997188e5816f5bd545dc77771b6227828c28146049fcecf3fa10775474cacc6"),
        ("cifar10.1_v6_labels.npy", "ae40beda001693674edc94d925ee8268cfe68905f8f9aff800c8dcdfcd6c9448"),
    ]
]
FAMILIES = {
    "noise": ("gaussian_noise", "shot_noise", "impulse_noise"),
    "blur": ("defocus_blur", "glass_blur", "motion_blur", "zoom_blur"),
    "weather": ("snow", "frost", "fog", "brightness"),
    "digital": ("contrast", "elastic_transform", "pixelate", "jpeg_compression"),
}
USUAL = [name for names in FAMILIES.values() for name in names]
EXTRA = ["speckle_noise", "gaussian_blur", "spatter", "saturate"]
"""Meant for validation. The literature's mean leaves them out."""
SEVERITIES = range(1, 6)


def _clean(folders: Folders, part: str) -> Images:
    names = [name for name in CLEAN.md5 if name.startswith("data" if part == TRAIN else "test")]
    # Unpickling can run code. `read` returns only the published bytes.
    batches = [pickle.loads(CLEAN.read(folders, name), encoding="latin1") for name in names]
    images, labels = (np.concatenate([batch[key] for batch in batches]) for key in ("data", "labels"))
    return images.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels


def _corrupted(name: str, severity: int, folders: Folders, part: str) -> Images:
    """Each file holds the test set at the five severities in turn."""
    images, labels = (
        np.split(np.load(io.BytesIO(CORRUPTED.read(folders, f"{file}.npy"))), len(SEVERITIES))[severity - 1]
        for file in (name, "labels")
    )
    return images, labels


def _new_test_set(folders: Folders, part: str) -> Images:
    images, labels = (np.load(download.find_or_fetch(folders, *PLACES)) for download in NEW_TEST_SET)
    return images, labels


def _at(names: Sequence[str], severities: Sequence[int] = SEVERITIES) -> list[str]:
    return [f"{name}@{severity}" for name in names for severity in severities]


class CIFAR10(ShiftStudy):
    """Trains on CIFAR-10's 50,000 images. It is tested on its test set, on corruptions of that, and on a new one."""

    plain = "cifar10"
    classes: ClassVar = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
    shape = (32, 32, 3)
    shifts: ClassVar = {
        "cifar10": Shift("none", "cifar10", _clean),
        "cifar10-test": Shift("none", "cifar10-test", _clean, trainable=False),
        "cifar10.1": Shift("new test set", "cifar10.1", _new_test_set, trainable=False),
        **{
            f"{name}@{level}": Shift(kind, name, partial(_corrupted, name, level), trainable=False, severity=level)
            for kind, names in (("corruption", USUAL), ("extra corruption", EXTRA))
            for name in names
            for level in SEVERITIES
        },
    }

    # Colour jitter would train on two of the corruptions, brightness and contrast.
    defaults: ClassVar[dict[str, Any]] = {
        "model": {"use": "resnet18", "pretrained": False},
        "optimizer": "sgd",
        "lr": 0.1,
        "lr_schedule": "cosine",
        "weight_decay": 5e-4,
        "batch_size": 128,
        "augment": {"jitter": 0, "hue": 0, "grey": 0},
        "valid_fraction": 0.1,
        "max_steps": 35_000,
        "eval_every": 1000,
        "eval_sample": 256,
    }

    def groups(self) -> dict[str, list[str]]:
        return {
            "cifar10-c": _at(USUAL),
            **{f"cifar10-c@{severity}": _at(USUAL, [severity]) for severity in SEVERITIES},
            "cifar10-c-extra": _at(EXTRA),
            **{family: _at(names) for family, names in FAMILIES.items()},
            **{name: _at([name]) for name in USUAL + EXTRA},
        }

    def usual_test_envs(self) -> list[str]:
        return ["cifar10-test", "cifar10.1"]

    def check(self, train_envs: list[str], test_envs: list[str]) -> None:
        if only_tests := [name for name in train_envs if name != self.plain]:
            raise ValueError(f"{only_tests[0]!r} can only be tested on. Train on {self.plain}")

    def identity(self, folders: Folders) -> str:
        # Only the published content is accepted.
        return "CIFAR-10"

    def outline(self) -> Outline:
        sizes = dict.fromkeys(self.shifts, 10_000) | {self.plain: 50_000, "cifar10.1": 2000}
        return Outline(sizes, len(self.classes), self.shape)

    def disk_needs(self, folders: Folders) -> DiskNeeds:
        """Of the training set alone, since the test environments depend on the sweep."""
        if folders.entry_path(self.environment_entry(TRAIN, self.plain)).is_dir():
            return DiskNeeds()
        return DiskNeeds(downloads=0 if CLEAN.copies(folders) else 170 * 10**6, cache=50_000 * 32 * 32 * 3)

    def raw_copies(self, folders: Folders) -> dict[str, Path]:
        copies = {download.name: path for download in NEW_TEST_SET if (path := download.find(folders, *PLACES))}
        copies |= CLEAN.copies(folders) | CORRUPTED.copies(folders)
        return {f"{PLACES[0]}/{name}": path for name, path in copies.items()}
