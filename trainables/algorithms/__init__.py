"""The built-in algorithms, and the classes that your own extends."""

from .base import Algorithm, Environment, Loss, Step
from .clove import CLOvE
from .coral import CORAL
from .erm import ERM
from .group_dro import GroupDRO
from .ib_irm import IBIRM
from .irm import IRMv1
from .penalized import Penalized
from .vrex import VREx

__all__ = [
    "CORAL",
    "ERM",
    "IBIRM",
    "Algorithm",
    "CLOvE",
    "Environment",
    "GroupDRO",
    "IRMv1",
    "Loss",
    "Penalized",
    "Step",
    "VREx",
]

ALGORITHMS: dict[str, type[Algorithm]] = {
    "ERM": ERM,
    "IRMv1": IRMv1,
    "CLOvE": CLOvE,
    "IB-IRM": IBIRM,
    "V-REx": VREx,
    "GroupDRO": GroupDRO,
    "CORAL": CORAL,
}
