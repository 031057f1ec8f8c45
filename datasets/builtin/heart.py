"""The UCI heart disease data (Janosi, Steinbrunn, Pfisterer and Detrano; CC BY 4.0): 920 patients of four hospitals."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from ..base import Data, Dataset, Examples, Outline, Preprocessed
from ..core.options import digest
from ..own import with_copies
from ..storage.downloads import Download, has_md5
from ..storage.folders import Folders
from ..tables.csv_file import read_csv
from ..tables.features import FeatureOptions
from ..tables.files import join
from ..tables.roles import ColumnNames, annotate
from ..tables.sheet import Coded
from ..tables.table import encode_table, write_table

FOLDER = "heart-disease"
ADDRESS = "https://archive.ics.uci.edu/ml/machine-learning-databases/heart-disease"
HOSPITALS = {
    "cleveland": (303, "2d91a8ff69cfd9616aa47b59d6f843db"),
    "hungarian": (294, "22e96bee155b5973568101c93b3705f6"),
    "switzerland": (123, "9a87f7577310b3917730d06ba9349e20"),
    "va": (200, "4249d03ca7711e84f4444768c9426170"),
}
"""Each one's patients, and the MD5 of its file."""
HEADER = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal label"
# Switzerland's cholesterol is always 0, which means that it was not measured.
FEATURES = FeatureOptions(categories=("cp", "restecg", "slope", "thal"), missing={"chol": ("0",), "trestbps": ("0",)})


class HeartDisease(Dataset):
    """Whether a patient has heart disease, from 13 measurements. Each of four hospitals is an environment."""

    defaults: ClassVar[dict[str, Any]] = {"max_steps": 300, "eval_every": 10}

    def environments(self) -> list[str]:
        return list(HOSPITALS)

    def outline(self) -> Outline:
        return Outline({name: patients for name, (patients, _) in HOSPITALS.items()}, classes=2, shape=(13,))

    def identity(self, folders: Folders) -> str:
        return digest(HOSPITALS)

    def raw_copies(self, folders: Folders) -> dict[str, Path]:
        return {
            f"{FOLDER}/{each.name}": copy for each in map(_download, HOSPITALS) if (copy := each.find(folders, FOLDER))
        }

    def write(self, folders: Folders, entry: Path) -> None:
        sheets = [read_csv(_file(hospital, folders), {}, HEADER.split()) for hospital in HOSPITALS]
        hospitals = Coded(list(HOSPITALS), np.repeat(np.arange(len(sheets)), list(map(len, sheets))))
        sheet = replace(join(sheets), named_by_files={"environment": hospitals})
        table = annotate(sheet, ColumnNames(), None, False, np.zeros(len(sheet), bool))
        labels = table.labels.renamed(lambda grade: "healthy" if grade == "0" else "ill")
        write_table(entry, table._replace(labels=labels), FEATURES)

    def load(self, entry: Path, seed: int) -> Data:
        return with_copies(super().load(entry, seed), entry)

    def fit_preprocessing(self, entry: Path, training: Sequence[Examples]) -> Preprocessed:
        return encode_table(entry, training)


def _download(hospital: str) -> Download:
    name = f"processed.{hospital}.data"
    return Download(name, (f"{ADDRESS}/{name}",), f"md5:{HOSPITALS[hospital][1]}")


def _file(hospital: str, folders: Folders) -> Path:
    download = _download(hospital)
    if not (copy := download.find(folders, FOLDER)):
        return download.fetch(folders.downloads / FOLDER)
    # Copies circulate whose lines end in a comma, or in Windows' way.
    if not has_md5(re.sub(rb",?\r?\n", b"\n", copy.read_bytes()), HOSPITALS[hospital][1]):
        raise download.bad_copy(copy)
    return copy
