"""From records to tables, statistics and figures. Nothing here imports torch or Ray."""

from .data_frames import load, table

__all__ = ["load", "table"]
