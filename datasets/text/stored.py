"""Texts as a network's inputs: in the cache, and as tokens."""

import hashlib
import json
import threading
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..base import Data
from ..inputs import Inputs, Texts, Tokens
from ..loading.copies import write_copies
from ..loading.splits import with_inputs
from ..storage.folders import require_room_in_cache
from ..storage.index import INPUTS_FILE

TEXTS_FILE = "texts.npy"
"""All texts in UTF-8, one after the other. INPUTS_FILE has the start and the end of each."""


def write_texts(entry: Path, texts: np.ndarray) -> None:
    """And which of them are copies: those that differ only in case and spacing."""
    write_copies(entry, [hashed(list(map(_plain, row))) for row in texts.tolist()])
    encoded = [text.encode() for text in texts.flat]
    ends = np.cumsum(lengths := list(map(len, encoded)))
    require_room_in_cache(entry.parent, ends[-1], "the texts")
    np.save(entry / TEXTS_FILE, np.frombuffer(b"".join(encoded), np.uint8))
    np.save(entry / INPUTS_FILE, np.column_stack([ends - lengths, ends]).reshape(*texts.shape, 2))


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def hashed(texts: object) -> bytes:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:20].encode()


def with_stored_texts(data: Data, entry: Path) -> Data:
    texts = StoredTexts(entry)
    return replace(
        data, environments=with_inputs(data.environments, texts), unlabelled=with_inputs(data.unlabelled, texts)
    )


class StoredTexts:
    """Stands for an array of `str` of shape (n, 1), or (n, 2) for pairs."""

    dtype, ndim = Texts.dtype, 2

    def __init__(self, entry: Path) -> None:
        self._bytes, self._spans = (np.load(entry / name, mmap_mode="r") for name in (TEXTS_FILE, INPUTS_FILE))
        self.shape: tuple[int, ...] = self._spans.shape[:2]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        spans = self._spans[rows]
        texts = [self._bytes[start:end].tobytes().decode() for start, end in spans.reshape(-1, 2).tolist()]
        return np.array(texts, object).reshape(spans.shape[:-1])


class TokenizedTexts:
    """Stands for the `Tokens` of these texts. `tokenizer` is one of transformers'."""

    dtype, ndim = Tokens.dtype, 3

    def __init__(self, texts: Inputs, tokenizer: Any, max_length: int) -> None:
        self._texts, self.tokenizer, self.max_length = texts, tokenizer, max_length
        self.input_kind = Tokens((2, max_length))
        self.shape: tuple[int, ...] = (len(texts), 2, max_length)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        encoded = self._encoded(rows, self.max_length)
        tokens = np.zeros((len(encoded["input_ids"]), *self.shape[1:]), self.dtype)
        tokens[:, 0] = self.tokenizer.pad_token_id or 0
        segments = encoded.get("token_type_ids")
        for row, ids in enumerate(encoded["input_ids"]):
            tokens[row, 0, : len(ids)] = ids
            tokens[row, 1, : len(ids)] = np.add(segments[row], 1) if segments else 1
        return tokens

    def are_truncated(self, rows: np.ndarray) -> np.ndarray:
        return np.array([len(ids) > self.max_length for ids in self._encoded(rows, self.max_length + 1)["input_ids"]])

    def _encoded(self, rows: Any, length: int) -> Any:
        columns = self._texts[rows].T.tolist()
        with _TOKENIZING:
            return self.tokenizer(*columns, truncation=True, max_length=length, return_attention_mask=False)


_TOKENIZING = threading.Lock()
"""A call sets its length on the tokenizer, which threads share."""
