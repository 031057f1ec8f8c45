"""From a sweep file to runs: planning, launching and the MLflow mirror."""

from .notebook import run

__all__ = ["run"]
