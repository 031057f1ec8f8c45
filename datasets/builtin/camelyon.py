"""Camelyon17 (Bándi et al. 2018), as the patches and splits of WILDS (Koh et al. 2021)."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from ..base import Outline
from ..custom.image_files import ImageFile
from ..storage.archives import parquet_rows, place_in
from ..storage.downloads import Download, hugging_face_url
from ..storage.mirrors import Mirror
from .metadata_tables import SPLIT_CODES, read_columns, require_files, wilds_archive, write_table
from .published_images import PublishedImages

TABLE, PATCHES = "metadata.csv", "patches"
HOSPITALS = {"0": 59_436, "1": 34_904, "2": 85_054, "3": 129_838, "4": 146_722}
TRAINING = ["0", "3", "4"]
HELD_OUT = {"1": "valid", "2": "test"}
"""The table's own split holds only for the other hospitals."""
POSITION = ("patient", "node", "x_coord", "y_coord")
COLUMNS = dict.fromkeys(POSITION) | {
    "tumor": {"0": "normal", "1": "tumor"},
    "center": {name: name for name in HOSPITALS},
}
REVISION = "d784d5344ba6c967f83f9f3d9b2f1e2a4d6eb78f"
KNOWN_CHECKSUMS = {
    "train-00000-of-00014.parquet": "sha256:9e6f5425a371de015b9bd1bfcd6901554a8b4b4ab7df268f768e2629a55f2829"
}
PARQUETS = [
    Download(
        f"camelyon17-{shard}",
        (hugging_face_url("wltjr1007/Camelyon17-WILDS", REVISION, f"data/{shard}"),),
        KNOWN_CHECKSUMS.get(shard),
    )
    for split, shards in (("train", 14), ("validation", 3), ("test", 4))
    for shard in (f"{split}-{number:05}-of-{shards:05}.parquet" for number in range(shards))
]


def _patch(patient: object, node: object, x: object, y: object) -> str:
    # A spreadsheet drops the patient's leading zeros.
    slide = f"patient_{str(patient).zfill(3)}_node_{node}"
    return f"{PATCHES}/{slide}/patch_{slide}_x_{x}_y_{y}.png"


def _from_parquet(parquets: Sequence[Path], root: Path) -> None:
    rows = []
    for parquet in parquets:
        for row in parquet_rows(parquet, ["image", "label", "center", *POSITION]):
            position = [row[name] for name in POSITION]
            place_in(root, _patch(*position)).write_bytes(row["image"]["bytes"])
            rows.append((*position, row["label"], row["center"], int("-train-" not in parquet.name)))
    write_table(root / TABLE, [*COLUMNS, "split"], rows)


class Camelyon17(PublishedImages):
    """455,954 patches of lymph nodes from five hospitals. Three train, one is `ood_valid` and one is tested."""

    image_size: int = Field(96, ge=8, le=1024)
    """Images are resized to a square of this many pixels a side. They are published at 96."""

    counts: ClassVar = {"train": 302_436, "valid": 33_560, "hospital 1": 34_904, "hospital 2": 85_054}
    places = ("camelyon17_v1.0", "camelyon17", "Camelyon17")
    # The publisher's host has been down for months at a time.
    mirrors = (
        Mirror(PARQUETS, _from_parquet),
        Mirror([wilds_archive("camelyon17_v1.0", "0xe45e15f39fb54e9d9e919556af67aabe")]),
    )
    file_bytes = 10 * 10**9
    download_bytes = 10_650_000_000

    pools_environments: ClassVar[bool] = True
    # As in WILDS, whose leaderboard bars pretraining: about ten passes over the data, in batches of about 32.
    defaults: ClassVar[dict[str, Any]] = {
        "model": {"use": "timm", "name": "densenet121", "pretrained": False},
        "optimizer": "sgd",
        "lr": 1e-3,
        "weight_decay": 0.01,
        "batch_size": 11,
        "max_steps": 90_000,
        "eval_every": 9000,
        "best": "ood_valid/acc",
    }

    def environments(self) -> list[str]:
        return list(HOSPITALS)

    def official_splits(self) -> dict[str, list[str]]:
        return {"train": TRAINING, "valid": sorted([*TRAINING, "1"]), "test": ["2"]}

    def outline(self) -> Outline:
        return Outline(HOSPITALS, 2, self.decoding().shape)

    def parts(self, root: Path) -> list[Path]:
        return [root / TABLE, root / PATCHES] if (root / TABLE).is_file() else []

    def counted_images(self, root: Path) -> list[ImageFile]:
        rows = read_columns(root / TABLE, COLUMNS | {"split": None})
        files = [
            ImageFile(hospital, label, root / _patch(*position), split=HELD_OUT.get(hospital) or SPLIT_CODES.get(split))
            for *position, label, hospital, split in rows
        ]
        cells = (f"hospital {file.environment}" if file.environment in HELD_OUT else str(file.split) for file in files)
        self.require_counts(cells, self.counts)
        return require_files(files)
