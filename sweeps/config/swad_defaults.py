"""The options with which SWAD's authors train on DomainBed's sets of large images (khanrc/swad)."""

from typing import Any

from ...datasets.base import Dataset
from .protocol import benchmark_of

EVERY = {"PACS": 100, "VLCS": 50, "OfficeHome": 100, "TerraIncognita": 100, "DomainNet": 500}
TOLERANCE_RATIO = {"VLCS": 0.2}


def with_swad_defaults(given: dict[str, Any], dataset: Dataset) -> dict[str, Any]:
    """`given` holds the run settings, before they are checked. What it says about SWAD stays."""
    average, benchmark = given.get("average"), benchmark_of(type(dataset))
    average = average if isinstance(average, dict) else {"use": average}
    if average.get("use") != "swad" or not benchmark or benchmark.name not in EVERY:
        return given
    authors: dict[str, Any] = {"tolerance_ratio": ratio} if (ratio := TOLERANCE_RATIO.get(benchmark.name)) else {}
    # DomainBed's own interval is too coarse for the window. Any other was chosen for this sweep's length.
    if str(given.get("eval_every")) == str(benchmark.eval_every):
        authors["every"] = EVERY[benchmark.name]
    return given | {"average": authors | average}
