"""Notes from class frequencies: a constant guess that is as accurate as a column, and classes that never trained."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from ..summary.columns import Column, without_added
from ..summary.rows import SPLIT_TITLES
from ..summary.runs import ClassCounts, ScoredRun, class_counts
from ..summary.summarize import Summary
from .phrases import MAX_LISTED, listed


def class_notes(summary: Summary) -> list[str]:
    matched: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    untrained: dict[str, dict[str, None]] = defaultdict(dict)
    for column in without_added(summary.columns):
        runs = [
            (run, counts) for run in column.usable or column.scored if (counts := class_counts(summary.results, run))
        ]
        if not runs:
            continue
        classes = runs[0][0].classes
        for guess in _constant_guesses(column, runs, classes):
            matched[column.data_title][guess].append(column.title)
        if not column.is_imported:
            untrained[column.data_title] |= dict.fromkeys(_untrained([counts for _, counts in runs], classes))
    return [
        *(
            f"{data}: a constant guess does as well as, or better than, "
            f"{listed((f'{listed(titles)} on {guess}' for guess, titles in guesses.items()), '; ')}."
            for data, guesses in matched.items()
        ),
        *(f"{data}: {listed(texts, '; ')}." for data, texts in untrained.items() if texts),
    ]


def _constant_guesses(
    column: Column, runs: list[tuple[ScoredRun, ClassCounts]], classes: Sequence[str]
) -> Iterator[str]:
    """Wherever the commonest class's share is at least the column's accuracy."""

    def guess(split: str, envs: list[str]) -> str | None:
        shares = np.mean([_shares(counts[split][env]) for _, counts in runs for env in envs], axis=0)
        if fmean(run.scores[split][env]["acc"] for run, _ in runs for env in envs) > shares.max() + 1e-9:
            return None
        return f"by always answering {classes[shares.argmax()]!r} ({shares.max():.1%})"

    for split in ("ood_test", "id_valid"):
        envs, title = list(column.scored[0].scores.get(split, {})), SPLIT_TITLES[split]
        if envs and (text := guess(split, envs)):
            yield f"{title} {text}"
        if split == "ood_test" and len(envs) > 1:
            texts = [f"{title} {env} {text}" for env in envs if (text := guess(split, [env]))]
            many = f"{len(texts)} of the {len(envs)} test environments"
            yield from texts if len(texts) <= MAX_LISTED else [f"{many}, such as {texts[0]}"]


def _shares(counts: list[int]) -> np.ndarray:
    return np.divide(counts, sum(counts))


def _untrained(runs: list[ClassCounts], classes: Sequence[str]) -> Iterator[str]:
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
    affected = {env: shares for env, shares in by_environment.items() if shares.any()}
    if len(affected) > MAX_LISTED:
        where = f"{len(affected)} of the {len(by_environment)} test environments, on average,"
        affected = {where: np.mean(list(affected.values()), axis=0)}
    for where, shares in affected.items():
        names = listed(repr(classes[index]) for index in np.flatnonzero(shares).tolist())
        yield f"{shares.sum():.1%} of the test examples in {where} have a class that was never trained ({names})"
