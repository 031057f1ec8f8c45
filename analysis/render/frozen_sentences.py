"""The caption's account of frozen backbones."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...trainables.store.records import StoredSpec
from ..summary.columns import Column, without_added
from .phrases import counted, short_names


def frozen_sentences(columns: Sequence[Column]) -> list[str]:
    columns = [column for column in without_added(columns) if column.spec]
    by_fact: dict[str, list[Column]] = defaultdict(list)
    for column in columns:
        for fact in dict.fromkeys(fact for run in column.runs if run.spec for fact in _facts(run.spec)):
            by_fact[fact].append(column)
    return [
        f"{fact}." if len(same) == len(columns) else f"{fact} for {short_names(same, columns)}."
        for fact, same in by_fact.items()
    ]


def _facts(spec: StoredSpec) -> Iterator[str]:
    options = spec.model.options
    # In a user's own model, `frozen` may mean anything.
    if spec.model.sources or not options.get("frozen"):
        return
    yield "Only a head trains, on a frozen backbone's features"
    if not options["pretrained"]:
        yield "One backbone with random weights serves all seeds"
    if views := options.get("views"):
        yield f"Augmentation draws from {counted(views, 'cached view')} of each image"
    if spec.algorithm.class_name == "Mixup":
        yield "Features are blended in place of pixels"
