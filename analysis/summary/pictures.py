"""The images of wrong predictions. One is given only if the data has it under its id, in the class that was stored."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...datasets.core.errors import InputError
from ...trainables.store.files import ResultsError
from ...trainables.store.results import Results
from .ids import DataAtHand, dataset_of, read_ids
from .logits import read_logits
from .mistakes import Mistake, SplitEnv
from .runs import ScoredRun, read_run

if TYPE_CHECKING:
    from ...datasets.base import Examples

FILE_PIXELS = 128


class Pictures:
    """For the runs on one dataset, in the environments that are `shown`."""

    def __init__(self, results: Results, data: DataAtHand, dataset: str, shown: Sequence[SplitEnv]) -> None:
        self.results, self.data, self.dataset, self.shown = results, data, dataset, shown
        self.obstacles: list[str] = []
        """Why images were not found, as clauses about their data."""
        self._parts: dict[tuple[str, SplitEnv], tuple[Examples, dict[object, int]] | None] = {}

    def of(self, mistake: Mistake, part: SplitEnv) -> np.ndarray | None:
        """uint8 of shape (height, width, channels). None if it is not found, or the data is not images."""
        if mistake.id is None:
            return None
        try:
            if (name := (mistake.run.key, part)) not in self._parts:
                self._parts[name] = self._examples(mistake.run, *part)
            if found := self._parts[name]:
                examples, positions = found
                return examples.take(np.array([positions[mistake.id]])).inputs[0]
            return None if mistake.run.spec else self._file(mistake.id)
        except (InputError, OSError) as error:
            self.obstacles.append(str(error).splitlines()[0].rstrip("."))
            return None

    def _examples(self, run: ScoredRun, split: str, env: str) -> "tuple[Examples, dict[object, int]] | None":
        """The environment's examples, and the position of each id among them."""
        ids = read_ids(self.results, run, self.data)[split][env].tolist()
        labels = [run.classes[label] for label in read_logits(self.results, run)[split][env][1]]
        for source in [run] if run.spec else self._trained_runs:
            try:
                for examples, positions, stored in self._copies(source, run.seed, split, env):
                    if examples.all_inputs.dtype != np.uint8 or examples.all_inputs.ndim != 4:
                        return None
                    if [stored[positions[each]] if each in positions else None for each in ids] == labels:
                        return examples, positions
                if run.spec and not dataset_of(run).is_table:
                    raise InputError("its examples no longer have the names that they had in training")
            except InputError:
                if run.spec:
                    raise
        return None

    def _copies(
        self, source: ScoredRun, seed: int, split: str, env: str
    ) -> "Iterator[tuple[Examples, dict[object, int], list[str]]]":
        """In each copy of that run's data: the environment, each id's position, and each position's class."""
        spec, described = source.spec, dataset_of(source)
        assert spec
        if described.is_table:
            return
        trained = [name for each, name in self.shown if each.startswith("id_") and name in spec.train_envs]
        tested = [name for each, name in self.shown if name in spec.test_envs + spec.valid_envs]
        for opener in self.data.openers(described, trained, list(dict.fromkeys(tested))):
            data = opener(seed)
            environments = data.views if data.views and split.startswith("id_") else data.environments
            if (examples := environments.get(env)) is not None:
                positions = {each: position for position, each in enumerate(data.ids_of(examples.rows).tolist())}
                yield examples, positions, [data.classes[label] for label in examples.labels]

    @cached_property
    def _trained_runs(self) -> list[ScoredRun]:
        """An imported run has no data, so it borrows that of runs that were trained under the same dataset label."""
        planned = {
            (launch.name, run.held_out): run
            for launch in self.results.launches()
            for run in launch.runs
            if run.dataset == self.dataset and not (launch.is_imported or run.imported or run.searching)
        }
        found = []
        for run in planned.values():
            with suppress(ResultsError):
                found.append(read_run(self.results, run))
        return [run for run in found if run.spec]

    def _file(self, name: str | int) -> np.ndarray | None:
        """An imported id may be the path of an image in the data folder, or in its folder for this dataset."""
        from ...datasets.custom.decoding import Decoding, read_image

        if isinstance(name, str):
            for path in (Path(name), Path(self.dataset, name)):
                with suppress(InputError, OSError, ValueError):
                    if not path.is_absolute() and ".." not in path.parts:
                        content = (self.data.folders.data / path).read_bytes()
                        return read_image(content, Decoding(FILE_PIXELS, first_page=True)).pixels
        return None
