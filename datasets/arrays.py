"""Examples that are already arrays: tabular data, embeddings, or whatever a user's class reads."""

import hashlib
import zipfile
from abc import abstractmethod
from pathlib import Path
from typing import ClassVar

import numpy as np

from .base import Dataset, Origin, write_index
from .errors import InputError
from .folders import Folders
from .names import plain_name
from .options import digest

Columns = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Inputs, labels and environments, with one row for each example."""


class ArrayDataset(Dataset):
    """The simplest base for your own dataset: define `read`."""

    inspected: ClassVar[bool] = True

    @abstractmethod
    def read(self) -> Columns:
        """Inputs are uint8 images (n, height, width[, channels]) or numbers (n, ...). It may not be random."""

    def environments(self) -> list[str]:
        return sorted(set(_names(self.read()[2], "environments")))

    def identity(self, folders: Folders) -> str:
        return _identity(*_checked(*self.read()))

    def training_identity(self, folders: Folders, train_envs: list[str]) -> str:
        inputs, labels, environments = _checked(*self.read())
        seen = np.isin(environments, train_envs)
        return _identity(inputs[seen], [*np.array(labels)[seen], *_classes(labels)], list(np.array(environments)[seen]))

    def write(self, folders: Folders, entry: Path) -> None:
        inputs, labels, environments = _checked(*self.read())
        np.save(entry / "inputs.npy", inputs)
        origins = [Origin.of(f"row {number}", row) for number, row in enumerate(inputs)]
        write_index(entry, _classes(labels), labels, environments, origins)


class Arrays(ArrayDataset):
    """An npz file with the arrays `inputs`, `labels` and `environments`."""

    path: Path

    def read(self) -> Columns:
        names = ("inputs", "labels", "environments")
        try:
            with self.path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                if missing := [name for name in names if name not in arrays]:
                    raise InputError(f"{self.path} has no array named {missing[0]!r}, only {', '.join(arrays)}")
                return arrays["inputs"], arrays["labels"], arrays["environments"]
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None
        except (zipfile.BadZipFile, EOFError):
            raise InputError(f"{self.path} is not a whole npz file; write it with numpy.savez") from None
        except ValueError as error:
            raise InputError(
                f"{self.path}: {error}. An array of Python objects is never loaded, since that could run code. "
                "Save text with .astype(str), or from pandas with .to_numpy(str)."
            ) from None


def _checked(
    inputs: np.ndarray, labels: np.ndarray, environments: np.ndarray
) -> tuple[np.ndarray, list[str], list[str]]:
    inputs, label_names, environment_names = (
        np.asarray(inputs),
        _names(labels, "labels"),
        _names(environments, "environments"),
    )
    if inputs.ndim == 0 or not 0 < len(inputs) == len(label_names) == len(environment_names):
        raise InputError(
            f"inputs of shape {inputs.shape}, {len(label_names)} labels and {len(environment_names)} environments: "
            "each needs one row for every example"
        )
    if inputs.dtype.kind not in "biuf" or inputs.size == 0:
        raise InputError(f"inputs must be numbers, not {inputs.dtype} of shape {inputs.shape}")
    if inputs.dtype == np.uint8 and inputs.ndim in (3, 4):
        inputs = inputs[..., None] if inputs.ndim == 3 else inputs
        if inputs.shape[3] > 4 >= inputs.shape[1]:
            raise InputError(f"uint8 images of shape {inputs.shape} look channels-first; save .transpose(0, 2, 3, 1)")
    else:
        with np.errstate(over="ignore"):
            inputs = (inputs[:, None] if inputs.ndim == 1 else inputs).astype(np.float32)
        if len(bad := np.flatnonzero(~np.isfinite(inputs.reshape(len(inputs), -1)).all(axis=1))):
            raise InputError(f"{len(bad)} rows of inputs hold NaN or infinity, the first at row {bad[0]}")
    return np.ascontiguousarray(inputs), label_names, environment_names


def _names(values: np.ndarray, what: str) -> list[str]:
    values = np.asarray(values)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.ndim != 1:
        raise InputError(f"{what} must hold one name or number for each example, not shape {values.shape} (one-hot?)")
    if values.dtype.kind == "f":
        if not np.isfinite(values).all() or (what == "labels" and (values % 1).any()):
            raise InputError(f"{what} hold NaN or fractions; they must name classes and environments")
        return [str(int(value)) if value % 1 == 0 else str(value) for value in values]
    return [plain_name(value.decode() if isinstance(value, bytes) else str(value)) for value in values.tolist()]


def _classes(labels: list[str]) -> list[str]:
    """Numbers keep their own order, so that labels 0 to 11 stay the indices 0 to 11."""
    names = set(labels)
    return sorted(names, key=int) if all(name.removeprefix("-").isdecimal() for name in names) else sorted(names)


def _identity(inputs: np.ndarray, labels: list[str], environments: list[str]) -> str:
    content = hashlib.sha256(np.ascontiguousarray(inputs).data)
    return digest([content.hexdigest(), inputs.shape, labels, environments])
