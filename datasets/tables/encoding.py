"""From a table's values to a network's inputs. Everything is fitted on a run's training rows alone.

scikit-learn's transformers are the tests' oracle. They could be stored only as a pickle, and are slow on one batch.
"""

from typing import Any

import numpy as np
from pydantic import BaseModel

from ..core.errors import InputError
from .features import Feature, Notation


class Scaling(BaseModel):
    """Of the values that are present. A gap is filled with the median, and the result is standardised."""

    median: float
    mean: float
    deviation: float
    low: float | None = None
    high: float | None = None
    """The range only serves to spot new rows on another scale. Runs of 0.1.0 have neither it nor a notation."""


class Encoding(BaseModel):
    """The inputs, in this order. A column that says nothing about the training rows is left out."""

    numbers: dict[str, Scaling]
    gaps: list[str]
    """Columns of numbers that get a further input, which is 1 where the value is missing."""
    categories: dict[str, list[str]]
    """One input for each value, where '' is a missing one. For a value that no training row has, all are 0."""
    notation: Notation | None = None

    @property
    def width(self) -> int:
        return len(self.numbers) + len(self.gaps) + sum(map(len, self.categories.values()))

    @classmethod
    def fit(cls, features: list[Feature], values: np.ndarray, training_rows: np.ndarray) -> "Encoding":
        numbers, gaps, categories = {}, [], {}
        # Sorted, so that the sums do not depend on the order in which the split lists its rows.
        rows = np.sort(training_rows)
        for position, (name, names) in enumerate(features):
            column = values[rows, position]
            missing = np.isnan(column)
            if names is not None:
                if len(seen := np.unique(column)) > 1:
                    categories[name] = [names[int(code)] for code in seen]
            elif len(present := column[~missing]):
                # Filled gaps would shrink the deviation, and blow up a column that only the test rows usually have.
                if np.ptp(present) > 1e-12 * abs(median := np.median(present)):
                    numbers[name] = Scaling(
                        median=median,
                        mean=present.mean(),
                        deviation=present.std(),
                        low=present.min(),
                        high=present.max(),
                    )
                if missing.any():
                    gaps.append(name)
        if not (numbers or gaps or categories):
            raise InputError("every feature has the same value in all training rows, so there is nothing to learn from")
        return cls(numbers=numbers, gaps=gaps, categories=categories)


class EncodedRows:
    """Stands for a float32 array of shape (rows, inputs). Rows are encoded as they are taken, since one input for
    each category can make the whole a hundred times larger than the table."""

    dtype: np.dtype = np.dtype(np.float32)
    ndim = 2

    def __init__(self, encoding: Encoding, features: list[Feature], values: np.ndarray) -> None:
        self._values, position = values, {feature.name: number for number, feature in enumerate(features)}
        self._numbers, self._gaps = ([position[name] for name in names] for names in (encoding.numbers, encoding.gaps))
        self._medians, self._means, self._deviations = (
            np.array([getattr(scaling, name) for scaling in encoding.numbers.values()])
            for name in ("median", "mean", "deviation")
        )
        width = len(self._numbers) + len(self._gaps)
        self._inputs_of_codes: dict[int, np.ndarray] = {}
        for name, seen in encoding.categories.items():
            inputs = {value: width + number for number, value in enumerate(seen)}
            names = features[position[name]].categories or []
            self._inputs_of_codes[position[name]] = np.array([inputs.get(value, -1) for value in names])
            width += len(seen)
        self.shape: tuple[int, ...] = (len(values), width)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        taken = np.asarray(self._values[rows])
        values = np.atleast_2d(taken)
        # The spare last input takes the values that no training row has.
        inputs = np.zeros((len(values), self.shape[1] + 1), np.float32)
        numbers = values[:, self._numbers]
        scaled = (np.where(np.isnan(numbers), self._medians, numbers) - self._means) / self._deviations
        inputs[:, : len(self._numbers) + len(self._gaps)] = np.hstack([scaled, np.isnan(values[:, self._gaps])])
        for position, inputs_of_codes in self._inputs_of_codes.items():
            inputs[np.arange(len(values)), inputs_of_codes[values[:, position].astype(np.intp)]] = 1
        return np.ascontiguousarray(inputs[:, :-1]).reshape(*taken.shape[:-1], self.shape[1])
