"""Waterbirds, CelebA and Camelyon17, whose labels and official splits are in a table beside the images."""

import csv
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field

from ..base import Outline
from ..core.errors import InputError
from ..images.dataset import ImageFile
from ..images.folder import subfolders
from ..own import ONLY_ENVIRONMENT
from ..storage.archives import extract, parquet_rows, place_in
from ..storage.downloads import Download, Mirror, drive_url, hugging_face_url
from ..storage.index import OFFICIAL_SPLITS
from ..tables.csv_file import read_csv
from .published_images import PublishedImages

TABLE = "metadata.csv"
SPLIT_CODES = dict(zip("012", OFFICIAL_SPLITS, strict=True))


def wilds_archive(folder: str, bundle: str) -> Download:
    """WILDS records no checksums."""
    return Download(f"{folder}.tar.gz", (f"https://worksheets.codalab.org/rest/bundles/{bundle}/contents/blob/",))


def read_columns(path: Path, columns: Mapping[str, Mapping[str, str] | None]) -> list[list[str]]:
    """The rows of a CSV file, with these columns. A column that has a mapping is decoded by it."""
    sheet = read_csv(path, {name: name for name in columns})
    cells = [sheet.coded(sheet.position(name, name)).cells() for name in columns]
    return decoded(path, list(columns), zip(*cells, strict=True), columns)


def decoded(
    path: Path, header: list[str], rows: Iterable[Sequence[str]], columns: Mapping[str, Mapping[str, str] | None]
) -> list[list[str]]:
    if missing := [name for name in columns if name not in header]:
        raise InputError(f"{path.name} has no column {missing[0]!r}")
    wanted, result = [(header.index(name), codes) for name, codes in columns.items()], []
    for row in filter(None, rows):
        try:
            result.append([codes[row[position]] if codes else row[position] for position, codes in wanted])
        except (KeyError, IndexError):
            raise InputError(f"{path.name} has a row with a missing or unknown value: {row}") from None
    return result


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)


class GroupedImages(PublishedImages):
    """One environment with two classes, two attributes and official splits, as Sagawa et al. 2020 set them up."""

    classes: ClassVar[tuple[str, str]]
    attributes: ClassVar[tuple[str, str]]
    counts: ClassVar[Mapping[str, Sequence[int]]]
    """For each official split: the first class with each attribute, and then the second."""

    defaults: ClassVar[dict[str, Any]] = {
        "model": {"use": "resnet50", "freeze_bn": False},
        "optimizer": "sgd",
        "weight_decay": 1e-4,
        "batch_size": 128,
        "eval_sample": 256,
        "best": "id_valid/worst/acc",
    }

    def environments(self) -> list[str]:
        return [ONLY_ENVIRONMENT]

    def has_groups(self) -> bool:
        return True

    def official_splits(self) -> dict[str, list[str]]:
        return {split: [ONLY_ENVIRONMENT] for split in OFFICIAL_SPLITS}

    def outline(self) -> Outline:
        return Outline({ONLY_ENVIRONMENT: sum(map(sum, self.counts.values()))}, 2, self.decoding().shape)

    def counted(self, folder: Path, rows: Iterable[Sequence[str]]) -> list[ImageFile]:
        """Each row has a file's path under `folder`, its class, its attribute and its split."""
        files = [
            ImageFile(ONLY_ENVIRONMENT, label, folder / name, attribute, split=split)
            for name, label, attribute, split in rows
        ]
        groups = [f"{label}, {attribute}" for label in self.classes for attribute in self.attributes]
        expected = {
            f"{split} ({group})": count
            for split, counts in self.counts.items()
            for group, count in zip(groups, counts, strict=True)
        }
        self.require_counts((f"{file.split} ({file.label}, {file.attribute})" for file in files), expected)
        return require_files(files)


def require_files(files: list[ImageFile]) -> list[ImageFile]:
    """A table can be whole while its images are not."""
    if (distinct := len({file.path for file in files})) < len(files):
        raise InputError(f"its table has {len(files):,} rows, but names only {distinct:,} files")
    if missing := [file.path for file in files if not file.path.is_file()]:
        raise InputError(f"{len(missing):,} of its {len(files):,} images are missing, such as {missing[0]}")
    return files


BIRDS, BACKGROUNDS = ("landbird", "waterbird"), ("land", "water")
WATERBIRDS_COLUMNS = {
    "img_filename": None,
    "y": dict(zip("01", BIRDS, strict=True)),
    "place": dict(zip("01", BACKGROUNDS, strict=True)),
    "split": SPLIT_CODES,
}
WATERBIRDS_TOP = "waterbird_complete95_forest2water2"
WATERBIRDS_ARCHIVE = Download(
    f"{WATERBIRDS_TOP}.tar.gz",
    (f"https://nlp.stanford.edu/data/dro/{WATERBIRDS_TOP}.tar.gz",),
    other_names=("waterbirds.tar.gz",),
)
WATERBIRDS_REVISION = "e9856c710d0da2e4029d116cdd9d5fce7cc2bc80"
WATERBIRDS_PARQUETS = [
    Download(
        f"waterbirds-{split}.parquet",
        (hugging_face_url("grodino/waterbirds", WATERBIRDS_REVISION, f"data/{split}-00000-of-00001.parquet"),),
        f"sha256:{checksum}",
    )
    for split, checksum in [
        ("train", "575b462a17ae00e6a03b4f1833e3a5952e28492e278d3246186586c27a46367a"),
        ("validation", "9ab73e8625fb5856e132ecbbe509f20829e5d59a9bd087b6cda86f5c478350fb"),
        ("test", "fdb8696ce4db78c0ad48dd0120aaae40ce4330416d37fc41c9ea57faadc007f7"),
    ]
]


def _waterbirds_from_parquet(parquets: Sequence[Path], root: Path) -> None:
    rows = []
    for split, parquet in enumerate(parquets):
        for row in parquet_rows(parquet, ["image", "label", "place"]):
            name = f"images/{Path(row['image']['path']).name}"
            place_in(root, name).write_bytes(row["image"]["bytes"])
            rows.append((name, row["label"], row["place"], split))
    write_table(root / TABLE, list(WATERBIRDS_COLUMNS), rows)


class Waterbirds(GroupedImages):
    """Sagawa et al. 2020: 11,788 birds pasted onto land or water. In training, 95% have their kind's background."""

    classes = BIRDS
    attributes = BACKGROUNDS
    counts: ClassVar = {"train": [3498, 184, 56, 1057], "valid": [467, 466, 133, 133], "test": [2255, 2255, 642, 642]}
    places = ("waterbirds", "Waterbirds", "waterbirds_v1.0", WATERBIRDS_TOP, "cub/data")
    mirrors = (
        Mirror([WATERBIRDS_ARCHIVE]),
        Mirror(WATERBIRDS_PARQUETS, _waterbirds_from_parquet),
        Mirror([wilds_archive("waterbirds_v1.0", "0x505056d5cdea4e4eaa0e242cbfe2daa4")]),
    )
    file_bytes = 450 * 10**6
    # The literature resizes to 256 by 256, and keeps the middle 224.
    centre = (224 / 256, 224 / 256)

    defaults: ClassVar[dict[str, Any]] = GroupedImages.defaults | {"lr": 1e-3, "max_steps": 5000, "eval_every": 100}

    def parts(self, root: Path) -> list[Path]:
        return [root / TABLE, *subfolders(root)] if (root / TABLE).is_file() else []

    def counted_images(self, root: Path) -> list[ImageFile]:
        return self.counted(root, read_columns(root / TABLE, WATERBIRDS_COLUMNS))


HAIR, SEXES = ("not blond", "blond"), ("female", "male")
CELEBA_IMAGES, CELEBA_ATTRIBUTES, CELEBA_PARTITION = "img_align_celeba", "list_attr_celeba", "list_eval_partition"
# The checksums and the first Drive files are torchvision's. The second ones are SubpopBench's.
CELEBA_ORIGINALS = [
    Download(
        f"{CELEBA_ATTRIBUTES}.txt",
        (drive_url("0B7EVK8r0v71pblRyaVFSWGxPY0U"), drive_url("11um21kRUuaUNoMl59TCe2fb01FNjqNms")),
        "md5:75e246fa4810816ffd6ee81facbd244c",
    ),
    Download(
        f"{CELEBA_PARTITION}.txt",
        (drive_url("0B7EVK8r0v71pY0NSMzRuSXJEVkk"), drive_url("1acn0-nE4W7Wa17sIkKB0GtfW4Z41CMFB")),
        "md5:d32c9cbf5e040fd4025c592c306e6668",
    ),
    Download(
        f"{CELEBA_IMAGES}.zip",
        (
            drive_url("0B7EVK8r0v71pZjFTYXZWM3FlRnM"),
            drive_url("1mb1R6dXfWbvk3DnlWOBO8pDeoBKOcLE6"),
            f"https://s3.amazonaws.com/pytorch-tutorial-assets/{CELEBA_IMAGES}.zip",
        ),
        "md5:00d2c5bc6d35e252742224ab0c1e8fcb",
    ),
]


def _celeba_from_originals(files: Sequence[Path], root: Path) -> None:
    *tables, archive = files
    extract([archive], root)
    for table in tables:
        shutil.copyfile(table, root / table.name)


def _celeba_table(root: Path, name: str) -> Path | None:
    """WILDS and Kaggle have the tables as CSV, and the authors as text."""
    return next((path for suffix in ("csv", "txt") if (path := root / f"{name}.{suffix}").is_file()), None)


def _read_celeba_table(root: Path, name: str, columns: Mapping[str, Mapping[str, str] | None]) -> list[list[str]]:
    if not (path := _celeba_table(root, name)):
        raise InputError(f"it has no {name}.csv or {name}.txt")
    if path.suffix == ".csv":
        return read_columns(path, columns)
    lines = path.read_text("utf-8-sig", "replace").splitlines()
    # The attributes begin with their number of rows, and a header without the file's column. The partition has neither.
    header, lines = (" ".join(lines[1:2]).split(), lines[2:]) if name == CELEBA_ATTRIBUTES else (["partition"], lines)
    return decoded(path, ["image_id", *header], map(str.split, lines), columns)


class CelebA(GroupedImages):
    """Liu et al. 2015: 202,599 faces, blond or not, in groups by sex. Under 1% in training are of blond men."""

    classes = HAIR
    attributes = SEXES
    counts: ClassVar = {
        "train": [71_629, 66_874, 22_880, 1387],
        "valid": [8535, 8276, 2874, 182],
        "test": [9767, 7535, 2480, 180],
    }
    places = ("celeba", "CelebA", "celebA", "celebA_v1.0")
    mirrors = (
        Mirror(CELEBA_ORIGINALS, _celeba_from_originals),
        Mirror([wilds_archive("celebA_v1.0", "0xfe55077f5cd541f985ebf9ec50473293")]),
    )
    file_bytes = 13 * 10**8
    # The middle square of 178 by 218 pixels.
    centre = (1, 178 / 218)

    defaults: ClassVar[dict[str, Any]] = GroupedImages.defaults | {"lr": 1e-3, "max_steps": 30_000, "eval_every": 1000}

    def parts(self, root: Path) -> list[Path]:
        # The tables alone are no copy: a download puts them here too.
        tables = [path for name in (CELEBA_ATTRIBUTES, CELEBA_PARTITION) if (path := _celeba_table(root, name))]
        return [root / CELEBA_IMAGES, *tables] if (root / CELEBA_IMAGES).is_dir() else []

    def counted_images(self, root: Path) -> list[ImageFile]:
        hair, sex = (dict(zip(("-1", "1"), names, strict=True)) for names in (HAIR, SEXES))
        rows = _read_celeba_table(root, CELEBA_ATTRIBUTES, {"image_id": None, "Blond_Hair": hair, "Male": sex})
        splits = dict(_read_celeba_table(root, CELEBA_PARTITION, {"image_id": None, "partition": SPLIT_CODES}))
        # Kaggle's archive has the folder twice.
        folder = nested if (nested := root / CELEBA_IMAGES / CELEBA_IMAGES).is_dir() else root / CELEBA_IMAGES
        return self.counted(folder, ([*row, splits.get(row[0], "no split")] for row in rows))


PATCHES = "patches"
HOSPITALS = {"0": 59_436, "1": 34_904, "2": 85_054, "3": 129_838, "4": 146_722}
TRAINING_HOSPITALS = ["0", "3", "4"]
HELD_OUT_HOSPITALS = {"1": "valid", "2": "test"}
"""The table's own split holds only for the other hospitals."""
POSITION = ("patient", "node", "x_coord", "y_coord")
CAMELYON_COLUMNS = dict.fromkeys(POSITION) | {
    "tumor": {"0": "normal", "1": "tumor"},
    "center": {name: name for name in HOSPITALS},
}
CAMELYON_REVISION = "d784d5344ba6c967f83f9f3d9b2f1e2a4d6eb78f"
CAMELYON_CHECKSUMS = {
    "train-00000-of-00014.parquet": "sha256:9e6f5425a371de015b9bd1bfcd6901554a8b4b4ab7df268f768e2629a55f2829"
}
CAMELYON_PARQUETS = [
    Download(
        f"camelyon17-{shard}",
        (hugging_face_url("wltjr1007/Camelyon17-WILDS", CAMELYON_REVISION, f"data/{shard}"),),
        CAMELYON_CHECKSUMS.get(shard),
    )
    for split, shards in (("train", 14), ("validation", 3), ("test", 4))
    for shard in (f"{split}-{number:05}-of-{shards:05}.parquet" for number in range(shards))
]


def _patch(patient: object, node: object, x: object, y: object) -> str:
    # A spreadsheet drops the patient's leading zeros.
    slide = f"patient_{str(patient).zfill(3)}_node_{node}"
    return f"{PATCHES}/{slide}/patch_{slide}_x_{x}_y_{y}.png"


def _camelyon_from_parquet(parquets: Sequence[Path], root: Path) -> None:
    rows = []
    for parquet in parquets:
        for row in parquet_rows(parquet, ["image", "label", "center", *POSITION]):
            position = [row[name] for name in POSITION]
            place_in(root, _patch(*position)).write_bytes(row["image"]["bytes"])
            rows.append((*position, row["label"], row["center"], int("-train-" not in parquet.name)))
    write_table(root / TABLE, [*CAMELYON_COLUMNS, "split"], rows)


class Camelyon17(PublishedImages):
    """Bándi et al. 2018, as WILDS (Koh et al. 2021) has it: 455,954 patches of lymph nodes from five hospitals.

    Three train, one is `ood_valid` and one is tested.
    """

    image_size: int = Field(96, ge=8, le=1024)
    """Images are resized to a square of this many pixels a side. They are published at 96."""

    counts: ClassVar = {"train": 302_436, "valid": 33_560, "hospital 1": 34_904, "hospital 2": 85_054}
    places = ("camelyon17_v1.0", "camelyon17", "Camelyon17")
    # The publisher's host has been down for months at a time.
    mirrors = (
        Mirror(CAMELYON_PARQUETS, _camelyon_from_parquet),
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
        return {"train": TRAINING_HOSPITALS, "valid": sorted([*TRAINING_HOSPITALS, "1"]), "test": ["2"]}

    def outline(self) -> Outline:
        return Outline(HOSPITALS, 2, self.decoding().shape)

    def parts(self, root: Path) -> list[Path]:
        return [root / TABLE, root / PATCHES] if (root / TABLE).is_file() else []

    def counted_images(self, root: Path) -> list[ImageFile]:
        rows = read_columns(root / TABLE, CAMELYON_COLUMNS | {"split": None})
        files = [
            ImageFile(
                hospital,
                label,
                root / _patch(*position),
                split=HELD_OUT_HOSPITALS.get(hospital) or SPLIT_CODES.get(split),
            )
            for *position, label, hospital, split in rows
        ]
        cells = (
            f"hospital {file.environment}" if file.environment in HELD_OUT_HOSPITALS else str(file.split)
            for file in files
        )
        self.require_counts(cells, self.counts)
        return require_files(files)
