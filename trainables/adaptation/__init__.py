"""Test-time adaptation: methods that change a trained network on unlabelled inputs."""

from .base import Adapter, Stream, entropy
from .entropy_minimisation import EATA, SAR, Tent
from .label_shift import LabelShift
from .norm_layers import BatchStatistics, train_only_norm_layers
from .pseudocal import PseudoCal
from .shot import SHOT
from .t3a import T3A

ADAPTERS: dict[str, type[Adapter]] = {
    "bn": BatchStatistics,
    "tent": Tent,
    "eata": EATA,
    "sar": SAR,
    "t3a": T3A,
    "shot": SHOT,
    "label_shift": LabelShift,
    "pseudocal": PseudoCal,
}

__all__ = [
    "ADAPTERS",
    "EATA",
    "SAR",
    "SHOT",
    "T3A",
    "Adapter",
    "BatchStatistics",
    "LabelShift",
    "PseudoCal",
    "Stream",
    "Tent",
    "entropy",
    "train_only_norm_layers",
]
