"""MNIST and its shifts as one dataset: each environment's name, its kind of shift, and how it is read or made."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from ...storage.folders import Folders
from .. import mnist
from ..mnist import Digits, read_mnist
from ..rotated import rotate
from . import published
from .study import Shift, ShiftStudy

PLAIN = "mnist"
ANGLES = (15, 30, 45, 60, 75)
SEVERITIES = (0.25, 0.5, 0.75, 1)
# Listed here as well as in `corruptions`, so that checking a sweep file does not import scikit-image.
CORRUPTION_NAMES = (
    *("shot_noise", "impulse_noise", "glass_blur", "motion_blur", "shear", "scale", "rotate", "brightness"),
    *("translate", "stripe", "fog", "spatter", "dotted_line", "zigzag", "canny_edges"),
)
GENERATED_KINDS = dict.fromkeys(CORRUPTION_NAMES, "corruption") | {
    "thin": "global perturbation",
    "thick": "global perturbation",
    "swell": "local perturbation",
    "fracture": "local perturbation",
    "background": "background",
    "label_shift": "label shift",
}


def _rotated(angle: int, folders: Folders, part: str) -> Digits:
    images, labels = read_mnist(folders, part)
    return Digits(rotate(images, angle), labels)


def _generated(name: str, severity: float, folders: Folders, part: str) -> Digits:
    # Imported here, because scikit-image is slow to import.
    from .generated import generate

    return generate(name, severity, read_mnist(folders, part), part)


def _published(kind: str, name: str, read: Callable[..., Digits], *arguments: object) -> Shift:
    return Shift(kind, name, lambda folders, part: read(folders, *arguments), trainable=False)


def generated_name(name: str, severity: float) -> str:
    return f"gen-{name}" + ("" if severity == 1 else f"@{severity:g}")


SHIFTS = {
    PLAIN: Shift("none", PLAIN, read_mnist),
    "mnist-test": Shift("none", "mnist-test", read_mnist, trainable=False),
    **{f"rotate-{angle}": Shift("rotation", "rotation", partial(_rotated, angle), severity=angle) for angle in ANGLES},
    # MNIST-C's sixteenth folder, `identity`, is no corruption and would inflate the average.
    **{f"mnist-c-{name}": _published("corruption", name, published.mnist_c, name) for name in CORRUPTION_NAMES},
    **{
        f"morpho-{scope}{suffix}": _published(
            f"{scope} perturbation{note}", scope + suffix, published.morpho_mnist, scope, bool(note)
        )
        for scope in ("global", "local")
        for suffix, note in (("", ""), ("-changed", ", changed digits only"))
    },
    "background-images": _published("background", "background-images", published.background_images),
    "svhn": _published("style, SVHN", "svhn", published.svhn),
    "usps": _published("style, USPS", "usps", published.usps),
    "gen-plain": Shift("binarised only", "gen-plain", partial(_generated, "plain", 1), generated=True),
    **{
        generated_name(name, severity): Shift(
            kind,
            f"gen-{name}",
            partial(_generated, name, severity),
            generated=True,
            severity=severity,
            standard=severity == 1,
        )
        for name, kind in GENERATED_KINDS.items()
        for severity in SEVERITIES
    },
}

GROUPS = {
    "rotations": [f"rotate-{angle}" for angle in ANGLES],
    "mnist-c": [f"mnist-c-{name}" for name in CORRUPTION_NAMES],
    **{
        generated_name(group, severity): [generated_name(name, severity) for name in names]
        for group, names in (("corruptions", CORRUPTION_NAMES), ("all", GENERATED_KINDS))
        for severity in SEVERITIES
    },
}


class MNISTShifts(ShiftStudy):
    """A training environment is made from MNIST's training digits, and a test environment from its test digits."""

    shifts = SHIFTS
    plain = PLAIN
    classes = mnist.CLASSES
    shape = (28, 28, 1)

    defaults: ClassVar[dict[str, Any]] = {"model": "lenet", "batch_size": 128, "eval_every": 500, "eval_sample": 256}

    def groups(self) -> dict[str, list[str]]:
        return GROUPS

    def check(self, train_envs: list[str], test_envs: list[str]) -> None:
        if only_tests := [name for name in train_envs if not SHIFTS[name].trainable or "label_shift" in name]:
            raise ValueError(f"{only_tests[0]!r} can only be tested on. Train on mnist, rotate-* or other gen-* shifts")

    def identity(self, folders: Folders) -> str:
        # Published sets are checksummed. Generated ones are seeded, and `version` covers their code.
        return mnist.IDENTITY

    def raw_copies(self, folders: Folders) -> dict[str, Path]:
        return mnist.raw_copies(folders) | published.raw_copies(folders)
