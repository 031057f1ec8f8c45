"""Algorithms, models, the loop and run records. Importing this package does not import torch."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .trained.export.folder import export_model
    from .trained.loading import load_model
    from .training.contract import check_algorithm

__all__ = ["check_algorithm", "export_model", "load_model"]


def __getattr__(name: str) -> Any:
    if name == "load_model":
        from .trained.loading import load_model

        return load_model
    if name == "export_model":
        from .trained.export.folder import export_model

        return export_model
    if name == "check_algorithm":
        from .training.contract import check_algorithm

        return check_algorithm
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
