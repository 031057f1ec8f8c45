"""What tables need only for results of earlier releases. `trainables/migration.py` has the rest, which needs torch."""

import io
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ...datasets.core.errors import InputError
from ...trainables.metrics import by_environment
from ...trainables.store.files import ResultsError, write_atomically
from ...trainables.store.layout import RunFile
from ...trainables.store.records import StoredComponent
from ...trainables.store.results import Results
from .columns import Column, distinct_columns, grouped, unique
from .notes import WARNING, Note, note
from .run_data import DataAtHand, dataset_of, splits_again
from .runs import ClassCounts, Ids, ScoredRun, has_logits, ids_in, read_labels, saved_ids

# Runs without ids


def recovered_ids(results: Results, run: ScoredRun, data: DataAtHand) -> Ids:
    """From `keep_ids`, or else from the run's data. Raises InputError, with a clause that says why there are none.

    That data must have the run's identity, and its split must give every stored label in the stored order.
    """
    if kept := _kept_ids(results, run):
        return kept
    spec = run.spec
    assert spec
    labels = read_labels(results, run)
    try:
        openers = data.openers(dataset_of(run), spec.train_envs, spec.test_envs + spec.valid_envs)
    except InputError as error:
        raise InputError(f"it is from before ids were saved, so they must come from its data, but {error}") from None
    for opened in (opener(run.seed) for opener in openers):
        if splits := splits_again(opened, run, labels):
            return {name: {env: opened.ids_of(splits[name][env].rows) for env in envs} for name, envs in labels.items()}
    raise InputError("it is from before ids were saved, and its data does not give its stored labels in their order")


def keep_ids(results: Results, runs: Iterable[ScoredRun], data: DataAtHand) -> None:
    """Store the ids that had to come from the data, so that a copy of the folder has them without it."""
    for run in runs:
        if not (run.spec and has_logits(results, run)) or saved_ids(results, run) or _kept_ids(results, run):
            continue
        with suppress(InputError):
            found = recovered_ids(results, run, data)
            arrays: dict[str, Any] = {
                f"{split}/{env}/ids": found[split][env] for split in found for env in found[split]
            }
            np.savez_compressed(buffer := io.BytesIO(), finished=run.finished_at, **arrays)
            write_atomically(results.run_file(run.key, RunFile.IDS), buffer.getvalue())


def _kept_ids(results: Results, run: ScoredRun) -> Ids | None:
    if not results.has(run.key, RunFile.IDS):
        return None
    kept = results.predictions(run.key, RunFile.IDS)
    # A key that was trained again may have other rows.
    return ids_in(kept, run) if kept["finished"] == run.finished_at else None


# Records without class counts


def counted_classes(results: Results, run: ScoredRun) -> ClassCounts | None:
    """In the saved labels, if there are any."""
    with suppress(ResultsError, KeyError):
        saved, classes = results.predictions(run.key, ending="/labels"), len(run.classes)
        return {
            split: {env: np.bincount(saved[f"{split}/{env}/labels"], minlength=classes).tolist() for env in envs}
            for split, envs in by_environment(run.scores).items()
        }
    return None


# Pretrained networks that were built without an argument

QUICK_GELU_TAGS = {
    "vit_base_patch16_clip_224": ("openai", "metaclip_400m", "metaclip_2pt5b"),
    "vit_base_patch32_clip_224": ("openai", "metaclip_400m", "metaclip_2pt5b", "laion400m_e32"),
    "vit_large_patch14_clip_224": ("openai", "metaclip_400m", "metaclip_2pt5b", "dfn2b"),
    "vit_large_patch14_clip_336": ("openai",),
    "vit_huge_patch14_clip_224": ("metaclip_2pt5b", "metaclip2_worldwide", "dfn5b"),
    "vit_huge_patch14_clip_378": ("dfn5b",),
    "vit_gigantic_patch14_clip_224": ("metaclip_2pt5b",),
}
NEEDED_ARGUMENT = {"fbnetc_100.rmsp_in1k": "bn_eps"} | {
    f"{architecture}.{tag}": "act_layer" for architecture, tags in QUICK_GELU_TAGS.items() for tag in tags
}
"""Earlier releases built these without it. They are listed here since a table must not import timm."""


def other_network_notes(columns: list[Column]) -> Iterator[Note]:
    """Those that are not the network that their pretrained weights were trained in."""
    found = [
        (run.spec.model.options["name"], each)
        for each in columns
        for run in each.runs
        if run.spec and _lacks_argument(run.spec.model)
    ]
    for model, same in grouped(found).items():
        names = unique(f"{column.dataset} {column.algorithm}" for column in same)
        yield note(
            "other_network", WARNING, distinct_columns(same), model=model, argument=NEEDED_ARGUMENT[model], names=names
        )


def _lacks_argument(model: StoredComponent) -> bool:
    if model.class_name != "Timm" or not model.options.get("pretrained"):
        return False
    argument = NEEDED_ARGUMENT.get(model.options.get("name", ""))
    return argument is not None and argument not in model.options
