"""Reading the `results.jsonl` files of a DomainBed sweep, as they are left by crashes, restarts and forks."""

import glob
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, TypeAdapter, ValidationError

from ...analysis.summary.domainbed import HELD_OUT_FRACTION
from ...datasets.core.errors import InputError

RESULTS_FILE = "results.jsonl"
LINE_START = '{"args"'
"""DomainBed sorts a line's keys."""
ACCURACY: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(ge=0, le=1)])
SWAD_LOG, SWAD_LOG_END = "log.txt", b"=== Summary ==="
"""SWAD's fork, and those made from it, write no `done`."""
SWAD_MEANS = ("train_in", "train_out", "test_in", "test_out")
"""They repeat the environments' accuracies, and `train_in` is 0 where those were not measured."""


class Arguments(BaseModel):
    """Those of DomainBed's `train` script that bear on the numbers, with its defaults for what old files lack."""

    model_config = ConfigDict(frozen=True)

    dataset: str = Field(min_length=1)
    algorithm: str = Field(min_length=1)
    test_envs: frozenset[NonNegativeInt]
    trial_seed: int = 0
    hparams_seed: int = 0
    seed: int | None = None
    holdout_fraction: float = HELD_OUT_FRACTION
    uda_holdout_fraction: float = 0
    task: str = "domain_generalization"
    steps: int | None = None
    checkpoint_freq: int | None = None
    hparams: str | dict[str, Any] | None = None
    real_test_envs: frozenset[NonNegativeInt] | None = Field(default=None, exclude=True)
    """Only in SWAD's fork, whose own `test_envs` lists those of all the runs in the file."""


@dataclass(frozen=True)
class Check:
    """One line."""

    step: int
    in_accuracies: list[float | None]
    """SWAD's fork leaves out those of the training environments."""
    out_accuracies: list[float]
    """Like `in_accuracies`, by the environment's number."""
    training: dict[str, float]
    has_diverged: bool


@dataclass
class Attempt:
    """One start of `train`. Each start appends to its folder's file, so a file can hold several."""

    folder: str
    modified: float
    args: Arguments
    other_arguments: dict[str, Any]
    hparams: dict[str, Any]
    checks: list[Check] = field(default_factory=list)
    is_marked_done: bool = False

    @property
    def last_step(self) -> int:
        return self.checks[-1].step

    @property
    def environments(self) -> int:
        return len(self.checks[0].in_accuracies)

    @property
    def is_of_swad_fork(self) -> bool:
        return self.args.real_test_envs is not None

    @property
    def uses_swad(self) -> bool:
        """It may then stop early, and its lines are of the network in training and not of the average."""
        return self.is_of_swad_fork and bool(self.hparams.get("swad"))

    @property
    def training_hparams(self) -> dict[str, Any]:
        """The options of SWAD's averaging change none of the lines."""
        return {name: value for name, value in self.hparams.items() if name not in ("swad", "swad_kwargs")}


class Line(NamedTuple):
    args: Arguments
    other_arguments: dict[str, Any]
    hparams: dict[str, Any]
    check: Check


@dataclass
class SweepFolder:
    attempts: list[Attempt] = field(default_factory=list)
    unreadable_lines: dict[str, str] = field(default_factory=dict)
    """`FOLDER line N`, and what is wrong with it."""
    without_results: list[str] = field(default_factory=list)
    """The folders of runs that logged nothing."""


def read_sweep_folder(root: Path) -> SweepFolder:
    """At any depth, so a folder of several sweeps, or of one run, is read too."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder. Name the --output_dir of DomainBed's sweep.")

    def folders_with(name: str) -> set[Path]:
        return {Path(path).parent for path in glob.glob(f"**/{name}", root_dir=root, recursive=True)}

    sweep, with_results = SweepFolder(), folders_with(RESULTS_FILE)
    sweep.without_results = sorted(map(str, folders_with("err.txt") - with_results))
    for folder in sorted(with_results):
        _read_file(root / folder, str(folder), sweep)
    if not sweep.attempts:
        cause = f"none of its {RESULTS_FILE} files has a line of" if with_results else f"it has no {RESULTS_FILE} from"
        faults = [f"{line}: {fault}" for line, fault in sweep.unreadable_lines.items()]
        raise InputError(". ".join([f"nothing to import from {root}: {cause} DomainBed's `train` script", *faults[:1]]))
    return sweep


def _read_file(folder: Path, name: str, sweep: SweepFolder) -> None:
    path, attempt, ends_whole = folder / RESULTS_FILE, None, True
    for number, line in _lines(path):
        try:
            args, others, hparams, check = _parse(line)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            sweep.unreadable_lines[f"{name} line {number}"] = _fault(error)
            ends_whole = False
            continue
        shape = (args, len(check.in_accuracies))
        if not attempt or check.step <= attempt.last_step or shape != (attempt.args, attempt.environments):
            if attempt and attempt.is_of_swad_fork and args.test_envs != attempt.args.test_envs:
                # Its script has gone on to the next test environment.
                attempt.is_marked_done = ends_whole
            sweep.attempts.append(attempt := Attempt(name, path.stat().st_mtime, args, others, hparams))
        attempt.checks.append(check)
        ends_whole = True
    if attempt:
        attempt.is_marked_done = ends_whole and _is_marked_done(folder, attempt)
    else:
        sweep.without_results.append(name)


def _is_marked_done(folder: Path, attempt: Attempt) -> bool:
    if attempt.is_of_swad_fork and (log := folder / SWAD_LOG).is_file():
        return SWAD_LOG_END in log.read_bytes()
    return (folder / "done").exists()


def _fault(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'])) or 'an accuracy'}: {first['msg']}"
    return f"it has no {error.args[0]}" if isinstance(error, KeyError) else "it is no whole JSON object of results"


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """A restarted run writes on where the last line was cut, so one line of the file can hold two."""
    for number, line in enumerate(path.read_text("utf-8-sig", errors="replace").split("\n"), start=1):
        first, *others = line.split(LINE_START)
        for part in filter(str.strip, [first, *(LINE_START + other for other in others)]):
            yield number, part


def _parse(line: str) -> Line:
    fields = json.loads(line)
    given, hparams, step = fields.pop("args"), dict(fields.pop("hparams", {})), int(fields.pop("step"))
    is_swad_fork = "real_test_envs" in given
    args = Arguments(**given | ({"test_envs": given["real_test_envs"]} if is_swad_fork else {}))
    suffix = "" if is_swad_fork else "_acc"
    found = len(list(takewhile(lambda number: f"env{number}_out{suffix}" in fields, count())))
    numbers = range(max(found, max(args.test_envs, default=0) + 1))

    def accuracy(number: int, part: str) -> float:
        return ACCURACY.validate_python(fields.pop(f"env{number}_{part}{suffix}"))

    def has_in_part(number: int) -> bool:
        return not is_swad_fork or number in args.test_envs or f"env{number}_in" in fields

    outside = [accuracy(number, "out") for number in numbers]
    inside = [accuracy(number, "in") if has_in_part(number) else None for number in numbers]
    for mean in SWAD_MEANS if is_swad_fork else ():
        fields.pop(mean, None)
    logged = {name: value for name, value in fields.items() if isinstance(value, int | float)}
    finite = {name: value for name, value in logged.items() if math.isfinite(value)}
    has_diverged = any("loss" in name for name in logged.keys() - finite.keys())
    others = {name: value for name, value in given.items() if name not in Arguments.model_fields}
    return Line(args, others, hparams, Check(step, inside, outside, finite, has_diverged))
