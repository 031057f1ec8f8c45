"""From stored runs to tables, statistics and figures. Nothing here imports torch or Ray.

Each layer imports only those before it: `stats`, `summary`, `render`, `report`, `api`.
"""

from .api import load, predictions, table

__all__ = ["load", "predictions", "table"]
