"""One of DomainBed's runs in the results format. It gets accuracies alone, since DomainBed keeps nothing else."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from ...analysis.summary.domainbed import ENVIRONMENTS
from ...datasets.core.options import digest
from ...trainables.metrics import ORACLE_SPLIT, Scores
from ...trainables.store.files import json_bytes, write_atomically
from ...trainables.store.layout import RunFile
from ...trainables.store.records import History, HistoryPoint, Progress, Record, State, StoredSpec
from ...trainables.store.results import Results
from .domainbed_files import Attempt, Check

Item = TypeVar("Item")
ORIGIN = "DomainBed"
OWN_CURVES = ("loss", "penalty")
"""DomainBed's other values are stored as an algorithm's own curves are."""


@dataclass(frozen=True)
class ImportedRun:
    attempt: Attempt
    is_finished: bool

    @property
    def algorithm(self) -> str:
        """SWAD logs the accuracy of its average elsewhere, so no row may pass for that."""
        return self.attempt.args.algorithm + " before averaging" * self.attempt.uses_swad

    @cached_property
    def environments(self) -> list[str]:
        """The records hold only numbers, so a dataset that DomainBed does not ship gets env0, env1 and so on."""
        names, count = ENVIRONMENTS.get(self.attempt.args.dataset, []), self.attempt.environments
        return names if len(names) == count else [f"env{number}" for number in range(count)]

    @property
    def test_envs(self) -> list[str]:
        return [self.environments[number] for number in sorted(self.attempt.args.test_envs)]

    @cached_property
    def key(self) -> str:
        """A hash of the numbers too, so that a run that has gone on since an import replaces nothing."""
        accuracies = [(check.step, check.in_accuracies, check.out_accuracies) for check in self.attempt.checks]
        return digest([self._spec.to_json(), accuracies, self.is_finished])

    def store(self, results: Results) -> None:
        attempt, spec = self.attempt, self._spec
        history = History(points=[self._point(check) for check in attempt.checks])
        if self.is_finished:
            diverged = next((check for check in attempt.checks if check.has_diverged), None)
            record = Record(
                key=self.key,
                spec=spec,
                outcome=State.DIVERGED if diverged else State.STEP_LIMIT,
                step=diverged.step if diverged else attempt.last_step,
                penalty_weight=None,
                scores={} if diverged else history.points[-1].scores,
                started=attempt.modified,
                finished=attempt.modified,
            )
            files = {RunFile.HISTORY: json_bytes(history), RunFile.RECORD: json_bytes(record)}
        else:
            progress = Progress(
                key=self.key, spec=spec, started=attempt.modified, state=State.INTERRUPTED, step=attempt.last_step
            )
            files = {RunFile.HISTORY_SO_FAR: json_bytes(history), RunFile.PROGRESS: json_bytes(progress)}
        for name, content in files.items():
            # Importing again restores whatever a power cut loses.
            write_atomically(results.run_file(self.key, name), content, durable=False)

    @cached_property
    def _spec(self) -> StoredSpec:
        args = self.attempt.args
        stated = args.model_dump(exclude={"dataset", "algorithm", "test_envs", "seed"}, exclude_none=True)
        # JSON, and so the results format, has no infinity.
        hparams = json.loads(json.dumps(self.attempt.hparams), parse_constant=str)
        return StoredSpec.model_validate(
            {
                "dataset": {"class": args.dataset, "version": ORIGIN, "options": {}},
                "data_identity": ORIGIN,
                "train_envs": [name for name in self.environments if name not in self.test_envs],
                "test_envs": self.test_envs,
                "model": {"class": "not recorded", "version": ORIGIN, "options": {}},
                "algorithm": {"class": args.algorithm, "version": ORIGIN, "options": hparams},
                "settings": stated | {"run_seed": args.seed},
                "seed": args.trial_seed,
                "loop_version": 0,
            }
        )

    def _point(self, check: Check) -> HistoryPoint:
        scores: Scores = {"id_train": {}, "id_valid": {}, "ood_test": {}, ORACLE_SPLIT: {}}
        for number, name in enumerate(self.environments):
            is_tested = number in self.attempt.args.test_envs
            inside, outside = ("ood_test", ORACLE_SPLIT) if is_tested else ("id_train", "id_valid")
            if (accuracy := check.in_accuracies[number]) is not None:
                scores[inside][name] = {"acc": accuracy}
            scores[outside][name] = {"acc": check.out_accuracies[number]}
        scores = {split: parts for split, parts in scores.items() if parts}
        training = {
            name if name in OWN_CURVES else f"algorithm/{name}": value for name, value in check.training.items()
        }
        return HistoryPoint(step=check.step, time=self.attempt.modified, training=training, scores=scores)


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> dict[Hashable, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
