"""What a reader must know of the examples in each split: where they came from, their classes, and duplicates."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from ...trainables.store.records import StoredSpec
from ...trainables.store.results import Results
from .columns import Column, distinct_columns, grouped, shifts_of, short_names, unique
from .migration import counted_classes
from .notes import DETAIL, KEY, MAX_LISTED, WARNING, Note, naming, note, span
from .runs import ClassCounts, ScoredRun

Where = str | tuple[int, int]
"""A test environment, or the mean over so many of so many."""


class Guess(NamedTuple):
    """Always answering one class."""

    split: str
    environment: str | None
    answer: str
    percent: float
    one_of: tuple[int, int] | None = None
    """It stands for so many of so many environments."""


def class_counts(results: Results, run: ScoredRun) -> ClassCounts | None:
    counts = run.record.class_counts if run.record else None
    return counted_classes(results, run) if counts is None and run.classes else counts


def split_notes(columns: Sequence[Column]) -> Iterator[Note]:
    """One sweep's."""
    runs = [(column, run) for column in columns for run in column.scored[:1]]
    for splits, same in grouped(
        (tuple(run.official_splits), each) for each, run in runs if run.official_splits
    ).items():
        yield note("official_splits", DETAIL, same, splits=splits, data=unique(column.data_title for column in same))
    specs = [(column, run.spec, "ood_test" in run.official_splits) for column, run in runs if run.spec]
    for envs, same in grouped((tuple(spec.valid_envs), each) for each, spec, _ in specs if spec.valid_envs).items():
        yield note("valid_envs", DETAIL, same, envs=envs, data=unique(column.data.dataset for column in same))
    parts = grouped(((_scored_share(spec), official), each) for each, spec, official in specs)
    for (share, official), same in parts.items():
        if share < 1:
            data = unique(column.data.dataset for column in same)
            yield note("part_of_test", DETAIL, same, share=share, official=official, data=data)
    if restricted := [each for each, spec, _ in specs if spec.settings.get("test_classes") == "present"]:
        names = short_names(restricted, columns) if len(restricted) < len(specs) else []
        yield note("present_classes", KEY, restricted, names=names)


def _scored_share(spec: StoredSpec) -> float:
    """Of the test examples."""
    return math.prod(1 - spec.settings.get(name, 0) for name in ("unlabelled_fraction", "oracle_fraction"))


def data_notes(results: Results, columns: Sequence[Column]) -> Iterator[Note]:
    """The whole table's, from its columns as they were trained."""
    yield from naming("augmented_scores", DETAIL, (each for each in columns if each.spec and each.spec.eval_augment))
    # Under a grid over train_envs, each variant is tested on the environments that it leaves over.
    tested = {
        column.data_title: tuple(column.spec.test_envs)
        for column in columns
        if "train_envs" in column.variant and column.spec and not column.held_out
    }
    if len(set(tested.values())) > 1:
        yield note("other_test_envs", DETAIL, tested=list(tested.items()))
    if "background-images" in (shifts := shifts_of(columns)):
        yield note("overlapping_digits", WARNING)
    if any(shift.generated for shift in shifts.values()):
        yield note("generated_shifts", DETAIL)
    for data, own in grouped((column.data_title, column) for column in columns).items():
        yield from _class_notes(results, data, own)
    for data, own in grouped((column.data.dataset, column) for column in columns).items():
        yield from _copy_notes(data, own)


def _copy_notes(data: str, columns: list[Column]) -> Iterator[Note]:
    """The counts are spans, since they differ with the environment that is held out."""
    found = []
    for column in columns:
        copies = next((run.copies for run in column.runs if run.copies), None)
        if copies and (copies.tested or copies.repeated or copies.of_units):
            validates = any("ood_valid" in run.scores or "id_valid" in run.official_splits for run in column.runs)
            found.append(((copies.separated, validates), (column, copies)))
    for (separated, validates), same in grouped(found).items():
        counts = ((copies.tested, copies.repeated, copies.of_units) for _, copies in same)
        tested, repeated, units = map(span, zip(*counts, strict=True))
        yield note(
            "copies",
            WARNING if any(tested + repeated) and not separated else DETAIL,
            [column for column, _ in same],
            data=data,
            tested=tested,
            repeated=repeated,
            units=units,
            separated=separated,
            validates=validates,
        )


def _class_notes(results: Results, data: str, columns: list[Column]) -> Iterator[Note]:
    matched: list[tuple[Guess, Column]] = []
    untrained: list[tuple[tuple[float, Where, tuple[str, ...]], Column]] = []
    for column in columns:
        if runs := [(run, counts) for run in column.usable or column.scored if (counts := class_counts(results, run))]:
            classes = runs[0][0].classes
            matched += [(guess, column) for guess in _constant_guesses(column, runs, classes)]
            if not column.is_imported:
                untrained += [(each, column) for each in _untrained([counts for _, counts in runs], classes)]
    if matched:
        guesses = [(guess, [column.title for column in same]) for guess, same in grouped(matched).items()]
        yield note("constant_guess", WARNING, distinct_columns(each for _, each in matched), data=data, guesses=guesses)
    if untrained:
        shares = unique(each for each, _ in untrained)
        yield note(
            "untrained_classes", WARNING, distinct_columns(each for _, each in untrained), data=data, shares=shares
        )


def _constant_guesses(
    column: Column, runs: list[tuple[ScoredRun, ClassCounts]], classes: Sequence[str]
) -> Iterator[Guess]:
    """Wherever the commonest class's share is at least the column's accuracy."""

    def guess(split: str, envs: list[str], name: str | None = None) -> Guess | None:
        shares = np.mean([_shares(counts[split][env]) for _, counts in runs for env in envs], axis=0)
        if fmean(run.scores[split][env]["acc"] for run, _ in runs for env in envs) > shares.max() + 1e-9:
            return None
        return Guess(split, name, classes[shares.argmax()], _percent(shares.max()))

    for split in ("ood_test", "id_valid"):
        envs = list(column.scored[0].scores.get(split, {}))
        if envs and (whole := guess(split, envs)):
            yield whole
        if split == "ood_test" and len(envs) > 1:
            found = [each for env in envs if (each := guess(split, [env], env))]
            yield from found if len(found) <= MAX_LISTED else [found[0]._replace(one_of=(len(found), len(envs)))]


def _shares(counts: list[int]) -> np.ndarray:
    return np.divide(counts, sum(counts))


def _percent(share: float) -> float:
    """Rounded as it is printed, so that columns which read alike share a clause."""
    return round(100 * float(share), 1)


def _untrained(runs: list[ClassCounts], classes: Sequence[str]) -> Iterator[tuple[float, Where, tuple[str, ...]]]:
    """The percentage of test examples whose class never trained, where they are, and those classes."""
    # Without a training split, nothing is known of which classes trained.
    if not all("id_train" in counts for counts in runs):
        return
    masks = [np.sum(list(counts["id_train"].values()), axis=0) == 0 for counts in runs]
    by_environment = {
        env: np.mean(
            [_shares(counts["ood_test"][env]) * mask for counts, mask in zip(runs, masks, strict=True)], axis=0
        )
        for env in runs[0].get("ood_test", {})
    }
    affected: dict[Where, np.ndarray] = {env: shares for env, shares in by_environment.items() if shares.any()}
    if len(affected) > MAX_LISTED:
        affected = {(len(affected), len(by_environment)): np.mean(list(affected.values()), axis=0)}
    for where, shares in affected.items():
        yield _percent(shares.sum()), where, tuple(classes[index] for index in np.flatnonzero(shares).tolist())
