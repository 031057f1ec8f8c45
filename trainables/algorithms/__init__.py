"""The built-in algorithms, and the classes that your own extends."""

from .base import Algorithm, Environment, Loss, Step
from .erm import ERM
from .irm import IRMv1
from .penalized import Penalized

__all__ = ["ALGORITHMS", "ERM", "Algorithm", "Environment", "IRMv1", "Loss", "Penalized", "Step"]

ALGORITHMS: dict[str, type[Algorithm]] = {"ERM": ERM, "IRMv1": IRMv1}
