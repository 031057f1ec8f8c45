"""What a table of several sweeps says of them."""

from collections import defaultdict
from collections.abc import Callable

from ...trainables.store.launches import StoredPublished
from ..summary.columns import Column, without_added
from ..summary.launches import overrides_of
from ..summary.summarize import Summary
from .phrases import listed, short_names


def sweep_names(summary: Summary) -> str:
    """How a caption starts. Each of several sweeps comes with its algorithms."""
    names = []
    for part in summary.join.parts:
        overrides = "".join(f" --set {override}" for override in overrides_of(part.launch))
        launched = [f"launched with{overrides}"] * bool(overrides)
        if len(summary.join.parts) == 1:
            return ", ".join([part.name, *launched])
        algorithms = listed(dict.fromkeys(column.algorithm for column in part.columns))
        names.append(f"{part.name} ({'; '.join([algorithms or 'no further runs', *launched])})")
    return " and ".join(names)


def for_each_sweep(summary: Summary, sentences_of: Callable[[Summary], list[str]]) -> list[str]:
    """A sentence that is not true of all the sweeps names those of which it is."""
    if len(sweeps := summary.by_sweep) == 1:
        return sentences_of(sweeps[0])
    true_of: dict[str, list[str]] = defaultdict(list)
    for sweep in sweeps:
        for sentence in dict.fromkeys(sentences_of(sweep)):
            true_of[sentence].append(sweep.launch.name)
    return [
        sentence if len(names) == len(sweeps) else f"In {' and '.join(names)}: {sentence}"
        for sentence, names in true_of.items()
    ]


def join_notes(summary: Summary) -> list[str]:
    found = [
        f"{dataset} differs between the sweeps in {what}. Each version is named for its sweep, and none is compared "
        "with another."
        for dataset, what in summary.join.separated
    ]
    datasets = {sweep.launch.name: {column.dataset for column in sweep.columns} for sweep in summary.by_sweep}
    for name, own in datasets.items() if len(datasets) > 1 and not found else ():
        if all(own.isdisjoint(others) for other, others in datasets.items() if other != name):
            found.append(
                f"No other sweep has a dataset of {name} ({listed(sorted(own))}), so none is compared with it."
            )
    if len(sweeps := summary.by_sweep) > 1:
        source = summary.launch.published
        if others := [each.launch.name for each in sweeps if _has_other_source(each, source)]:
            found.append(f"A table has one source of published values, so those of {listed(others)} are left out.")
    return found


def _has_other_source(sweep: Summary, source: StoredPublished | None) -> bool:
    own = sweep.launch.published
    return bool(sweep.view.published and own and source and (own.source, own.ece) != (source.source, source.ece))


def join_sentences(summary: Summary) -> list[str]:
    sentences = []
    if shared := summary.join.shared:
        sentences.append(
            f"Runs that several sweeps have are shown once, under the one with the most: {listed(shared)}."
        )
    by_seeds: dict[int, list[Column]] = defaultdict(list)
    for column in (columns := without_added(summary.columns)):
        by_seeds[len(column.runs)].append(column)
    if len(by_seeds) > 1:
        counts = (f"{seeds} for {short_names(same, columns)}" for seeds, same in by_seeds.items())
        sentences.append(f"Seeds: {listed(counts, '; ')}.")
    return sentences
