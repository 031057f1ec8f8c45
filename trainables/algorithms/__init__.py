"""The built-in algorithms, and the classes that your own extends."""

from ...datasets.loading.batches import Batch, UnlabelledBatch
from .and_mask import ANDMask
from .arm import ARM
from .base import Algorithm
from .birm import BIRM
from .cdan import CDAN
from .cdann import CDANN
from .clove import CLOvE
from .coral import CORAL
from .dann import DANN
from .dfr import DFR
from .eqrm import EQRM
from .erm import ERM
from .fish import Fish
from .fishr import Fishr
from .fixmatch import FixMatch
from .focal import Focal
from .group_dro import GroupDRO
from .ib_irm import IBIRM
from .irm import IRMv1
from .irm_game import IRMGame
from .jtt import JTT
from .label_smoothing import LabelSmoothing
from .mcc import MCC
from .miro import MIRO
from .mixup import Mixup
from .mldg import MLDG
from .mmce import MMCE
from .mmd import MMD
from .mtl import MTL
from .pair import PAIR
from .parts import HeldOut, OptimizerOptions, Shapes, frozen_copy
from .penalized import Penalized
from .pseudo_label import PseudoLabel
from .rsc import RSC
from .sagnet import SagNet
from .sd import SD
from .selfreg import SelfReg
from .step import Environment, Loss, Step, Trainer, UnlabelledOutputs, View
from .vrex import VREx

__all__ = [
    "ARM",
    "BIRM",
    "CDAN",
    "CDANN",
    "CORAL",
    "DANN",
    "DFR",
    "EQRM",
    "ERM",
    "IBIRM",
    "JTT",
    "MCC",
    "MIRO",
    "MLDG",
    "MMCE",
    "MMD",
    "MTL",
    "PAIR",
    "RSC",
    "SD",
    "ANDMask",
    "Algorithm",
    "Batch",
    "CLOvE",
    "Environment",
    "Fish",
    "Fishr",
    "FixMatch",
    "Focal",
    "GroupDRO",
    "HeldOut",
    "IRMGame",
    "IRMv1",
    "LabelSmoothing",
    "Loss",
    "Mixup",
    "OptimizerOptions",
    "Penalized",
    "PseudoLabel",
    "SagNet",
    "SelfReg",
    "Shapes",
    "Step",
    "Trainer",
    "UnlabelledBatch",
    "UnlabelledOutputs",
    "VREx",
    "View",
    "frozen_copy",
]

ALGORITHMS: dict[str, type[Algorithm]] = {
    "ERM": ERM,
    "IRMv1": IRMv1,
    "CLOvE": CLOvE,
    "IB-IRM": IBIRM,
    "V-REx": VREx,
    "GroupDRO": GroupDRO,
    "CORAL": CORAL,
    "Mixup": Mixup,
    "MLDG": MLDG,
    "MMD": MMD,
    "DANN": DANN,
    "CDANN": CDANN,
    "MTL": MTL,
    "SagNet": SagNet,
    "ARM": ARM,
    "RSC": RSC,
    "Fish": Fish,
    "Fishr": Fishr,
    "SD": SD,
    "ANDMask": ANDMask,
    "EQRM": EQRM,
    "SelfReg": SelfReg,
    "MIRO": MIRO,
    "BIRM": BIRM,
    "PAIR": PAIR,
    "IRMGame": IRMGame,
    "LabelSmoothing": LabelSmoothing,
    "Focal": Focal,
    "MMCE": MMCE,
    "JTT": JTT,
    "DFR": DFR,
    "CDAN": CDAN,
    "MCC": MCC,
    "PseudoLabel": PseudoLabel,
    "FixMatch": FixMatch,
}
