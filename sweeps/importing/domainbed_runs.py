"""One of DomainBed's runs in the results format. It gets accuracies alone, since DomainBed keeps nothing else."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from ...analysis.summary.domainbed import ENVIRONMENTS, STEPS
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
SWAD_FORK_STEPS = {"DomainNet": 15_001}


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


def with_endings(attempts: Sequence[Attempt]) -> list[ImportedRun]:
    """Users often copy the results without the files `done`, and a restart leaves an old one in place."""
    runs = []
    for alike in grouped(attempts, _script_and_length).values():
        done = [attempt.last_step + 1 for attempt in alike if attempt.is_marked_done and not attempt.uses_swad]
        length = alike[0].args.steps or max(done, default=_usual_length(alike[0]))
        furthest = max(attempt.last_step for attempt in alike)
        runs += [ImportedRun(attempt, _is_finished(attempt, length, furthest)) for attempt in alike]
    return runs


def trained_steps(attempt: Attempt) -> int:
    """Of a finished run. For one that SWAD stopped, the most that it would have trained."""
    usual = _usual_length(attempt)
    had_usual = attempt.last_step < usual and (attempt.uses_swad or _made_last_regular_check(attempt, usual))
    return attempt.args.steps or (usual if had_usual else attempt.last_step + 1)


def _is_finished(attempt: Attempt, length: int, furthest: int) -> bool:
    # `done` alone is trusted only where nothing says how long the run should be.
    if attempt.last_step + 1 >= length or (attempt.is_marked_done and (attempt.uses_swad or not attempt.args.steps)):
        return True
    # Until January 2021, a last step between two checks was not logged. `task` was added in the same week.
    logs_no_more = "task" not in attempt.args.model_fields_set and attempt.last_step == furthest
    return _made_last_regular_check(attempt, length) and (attempt.is_marked_done or logs_no_more)


def _made_last_regular_check(attempt: Attempt, length: int) -> bool:
    steps = [check.step for check in attempt.checks]
    interval = attempt.args.checkpoint_freq or (steps[1] - steps[0] if len(steps) > 1 else 1)
    return attempt.last_step == (length - 1) // interval * interval


def _script_and_length(attempt: Attempt) -> tuple[object, ...]:
    args = attempt.args
    return args.dataset, args.steps, args.checkpoint_freq, "task" in args.model_fields_set, attempt.is_of_swad_fork


def _usual_length(attempt: Attempt) -> int:
    return SWAD_FORK_STEPS.get(attempt.args.dataset, STEPS) if attempt.is_of_swad_fork else STEPS
