"""Amazon reviews of four kinds of product (Blitzer, Dredze and Pereira 2007), with 1,000 of each class in each."""

import re
from pathlib import Path

import numpy as np

from ..base import Data, Dataset
from ..core.errors import InputError
from ..core.options import digest
from ..own import with_copies
from ..storage.folders import Folders
from ..storage.index import write_index
from ..text.dataset import Text
from ..text.stored import with_stored_texts, write_texts

FOLDER = "sorted_data_acl"
PAGE = "https://www.cs.jhu.edu/~mdredze/datasets/sentiment/"
DOMAINS = {"books": "books", "dvd": "dvd", "electronics": "electronics", "kitchen": "kitchen_&_housewares"}
"""Each environment's folder."""
CLASSES = ["negative", "positive"]
CONTENT = "37bc3c6831c6bbb6"
"""Of the reviews' ASCII letters, which no copy's encoding or line endings change."""


class AmazonReviews(Dataset):
    """Whether a review is positive, from its text alone. Books, DVDs, electronics and kitchen are the environments."""

    defaults = Text.defaults

    def environments(self) -> list[str]:
        return list(DOMAINS)

    def identity(self, folders: Folders) -> str:
        return CONTENT

    def raw_copies(self, folders: Folders) -> dict[str, Path]:
        copies = folders.find(FOLDER, accept=Path.is_dir)
        return {FOLDER: copies[0]} if copies else {}

    def write(self, folders: Folders, entry: Path) -> None:
        if not (root := self.raw_copies(folders).get(FOLDER)):
            raise InputError(f"get domain_sentiment_data.tar.gz from {PAGE}, and unpack it into {folders.data}")
        rows = [
            (text, label, domain)
            for domain, folder in DOMAINS.items()
            for label in CLASSES
            for text in _reviews(root / folder / f"{label}.review")
        ]
        if digest([re.sub("[^A-Za-z]", "", text) for text, _, _ in rows]) != CONTENT:
            raise InputError(f"{root} does not hold the published 8,000 reviews. Read other ones with `use: Text`")
        texts, labels, domains = zip(*rows, strict=True)
        write_texts(entry, np.array(texts, object)[:, None])
        write_index(entry, CLASSES, labels, domains)

    def load(self, entry: Path, seed: int) -> Data:
        return with_stored_texts(with_copies(super().load(entry, seed), entry), entry)


def _reviews(path: Path) -> list[str]:
    """The files look like XML, but are not well formed."""
    content = path.read_text("utf-8", errors="replace") if path.is_file() else ""
    return [text.strip() for text in re.findall("<review_text>(.*?)</review_text>", content, re.DOTALL)]
