"""From whatever a user passes to a trained model, to its inputs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from PIL import Image

from ..core.errors import InputError
from ..custom.encoding import Encoding
from ..inputs import Inputs
from .arrays import load_array, read_array
from .formats import InputFormat, Unlabelled
from .images import images_beneath, read_images
from .tables import read_table

PathLike = str | os.PathLike[str]
Source: TypeAlias = PathLike | Image.Image | Sequence[PathLike] | Sequence[Image.Image] | np.ndarray | pd.DataFrame
ARRAY_SUFFIXES = (".npy", ".npz")


@dataclass(frozen=True)
class Reader:
    form: InputFormat
    fitted: dict[str, Any] | None = None
    """What `Dataset.fit_preprocessing` learned."""
    array: str | None = None
    """The one to take from an npz file."""
    decimal: str | None = None
    """The mark in a CSV file, in place of the training file's."""

    def read(self, source: Source) -> list[Unlabelled]:
        """One part for each folder, table and array. Single images that follow one another are one part."""
        if self.fitted and not self.form.table:
            raise InputError(
                "this run's dataset fitted a preprocessing of its own, which only its code can apply. In Python, "
                "apply `model.preprocessing` yourself, and pass the result as a tensor"
            )
        if isinstance(source, np.ndarray):
            return [_numbered(read_array(source, self.form))]
        if isinstance(source, pd.DataFrame):
            return [_numbered(self._table(source))]
        items: list[Any] = list(source) if isinstance(source, list | tuple | pd.Series) else [source]
        if items and all(isinstance(item, Image.Image) for item in items):
            return [_numbered(read_images(items, self.form))]
        if items and all(isinstance(item, str | os.PathLike) for item in items):
            return self._paths([Path(item).expanduser() for item in items])
        raise InputError("give one or more paths or Pillow images, a NumPy array or a DataFrame")

    def _paths(self, paths: list[Path]) -> list[Unlabelled]:
        if absent := [path for path in paths if not path.exists()]:
            raise InputError(f"{absent[0]} does not exist")
        parts = []
        for are_images, group in groupby(paths, self._is_one_image):
            if are_images:
                files = list(group)
                parts.append(Unlabelled(list(map(str, files)), read_images(files, self.form)))
            else:
                parts += [self._several_examples(path, is_alone=len(paths) == 1) for path in group]
        return parts

    def _is_one_image(self, path: Path) -> bool:
        return not (self.form.table or path.is_dir() or path.suffix.lower() in ARRAY_SUFFIXES)

    def _several_examples(self, path: Path, is_alone: bool) -> Unlabelled:
        """Alone, its ids are those that the dataset would give. Among other paths, they start with its own."""
        if path.is_dir():
            if self.form.table:
                raise InputError(f"{path} is a folder, but this run was trained on a table. Name the files")
            files = images_beneath(path)
            ids = [str(file.relative_to(path) if is_alone else file) for file in files]
            return Unlabelled(ids, read_images(files, self.form))
        if path.suffix.lower() in ARRAY_SUFFIXES:
            loaded = load_array(path, self.array, self.form.array)
            try:
                part = _numbered(read_array(loaded, self.form))
            except InputError as error:
                raise InputError(f"{path}: {error}") from None
        else:
            part = _numbered(self._table(path))
        return part if is_alone else part._replace(ids=[f"{path}:{row}" for row in part.ids])

    def _table(self, table: Path | pd.DataFrame) -> Inputs:
        if not self.form.table:
            raise InputError("this run was not trained with `use: Table`, so it knows no columns. Give it an array")
        return read_table(table, self.form.table, Encoding.model_validate(self.fitted), self.decimal)


def _numbered(inputs: Inputs) -> Unlabelled:
    return Unlabelled(list(range(len(inputs))), inputs)
