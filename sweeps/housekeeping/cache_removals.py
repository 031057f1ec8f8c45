"""What can go from the cache: only what this machine can compute again. A download may not be had a second time."""

import json
import os
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from ...analysis.render.phrases import listed
from ...datasets.base import Dataset
from ...datasets.builtin.published_images import PublishedImages
from ...datasets.builtin.shifts.study import TEST, ShiftStudy
from ...datasets.catalogue import DATASETS
from ...datasets.own import IDENTITY_FILE, OwnData
from ...datasets.storage.folders import SIZES, Folders, in_units
from .inventory import files_beneath, used_bytes
from .removals import Offer

DAY_SECONDS = 86_400
COMPUTED = {"checksum": "checksums", "mlflow": "MLflow's empty store", "originals": "this node's copies of images"}
"""By the first word of an entry's name."""
KEPT_NAMES = {"weights": "pretrained weights"}


def cache_removals(folders: Folders, unused_days: int | None) -> Offer:
    offer, latest_use = Offer(), time.time() - (unused_days or 0) * DAY_SECONDS
    computed, kept = defaultdict(list), defaultdict(list)
    for entry in sorted(filter(_is_entry, folders.entries_folder.glob("*"))):
        if not (what := _computed_as(entry, folders)):
            kept[KEPT_NAMES.get(family := entry.name.partition("-")[0], family)].append(entry)
        elif added := _added_to(entry):
            offer.kept.append(f"{entry} stays, since shiftsweep did not write its {listed(added)}.")
        elif unused_days is None or entry.stat().st_mtime < latest_use:
            computed[what].append(entry)
    for what, entries in computed.items():
        inner_first = [Path(folder) for entry in entries for folder, _, _ in os.walk(entry, topdown=False)]
        offer.add(what, [path for entry in entries for path in _files(entry)], inner_first)
    digests = [path for path in folders.digests_folder.glob("[0-9a-f]" * 16 + ".json") if not path.is_symlink()]
    offer.add("the hashes of image files", digests if unused_days is None else [])
    if kept:
        size = in_units(used_bytes(path for entries in kept.values() for entry in entries for path in _files(entry)))
        offer.kept.append(
            f"{size} in {folders.entries_folder} stays, since it is or may be a download's only copy: {listed(kept)}. "
            "If a dataset's raw files are elsewhere, name their folder with --data-dir."
        )
    return offer


def _is_entry(path: Path) -> bool:
    """Also one that was left half written. Whatever else lies there is a user's."""
    if path.is_symlink():
        return False
    if path.suffix in (".partial", ".unfinished"):
        return path.with_suffix(".lock").exists()
    return path.is_dir() and ((path / SIZES).exists() or path.with_name(f"{path.name}.lock").exists())


def _added_to(entry: Path) -> list[str]:
    """What its list of sizes lacks. Nothing is added to an entry once that is written."""
    with suppress(OSError, ValueError):
        return sorted(set(os.listdir(entry)) - {SIZES, *json.loads((entry / SIZES).read_bytes())})
    return []


def _computed_as(entry: Path, folders: Folders) -> str | None:
    """What the preview calls it. None unless it is known that it can be made again."""
    family, _, rest = entry.name.partition("-")
    if entry.suffix == ".partial":
        return "entries that were left half written"
    if family == "features":
        return f"{rest.partition('-')[0]}: the features of frozen backbones"
    if family in COMPUTED:
        return COMPUTED[family]
    if family in DATASETS and rest.startswith("index-"):
        return f"{family}: decoded data"
    kind = DATASETS.get(family)
    if kind is None or issubclass(kind, OwnData):
        # Each launch reads such data afresh. A class with its own storage may have downloaded into the entry.
        can_be_made = (entry / IDENTITY_FILE).exists()
    else:
        can_be_made = _has_raw_data(kind(), entry, folders)
    return f"{family}: decoded data" if can_be_made else None


def _has_raw_data(dataset: Dataset, entry: Path, folders: Folders) -> bool:
    if isinstance(dataset, PublishedImages) and entry.name.startswith(dataset.unpacked_entry):
        return False
    if isinstance(dataset, ShiftStudy):
        published = (name for name, shift in dataset.shifts.items() if not shift.trainable and shift.kind != "none")
        if any(entry.name.startswith(dataset.environment_entry(TEST, name)) for name in published):
            return False
    return type(dataset).raw_copies is Dataset.raw_copies or bool(dataset.raw_copies(folders))


def _files(entry: Path) -> list[Path]:
    """The list of sizes last: without it, what is left of an entry would pass for a whole one."""
    return sorted(files_beneath(entry), key=lambda path: path.name == SIZES) if entry.is_dir() else [entry]
