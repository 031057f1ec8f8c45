"""A table's account of which examples made each split, and how batches were drawn from them."""

from collections import defaultdict
from collections.abc import Sequence

from ...trainables.store.records import StoredSpec
from ..summary.columns import Column, without_added
from ..summary.rows import SPLIT_TITLES
from .phrases import listed, short_names

SAMPLERS = {
    "per_environment": "equally from each training environment",
    "pooled": "from all training examples alike",
    "class_balanced": "equally from each class within each training environment",
    "group_balanced": "equally from each group",
}


def split_sentences(columns: Sequence[Column]) -> list[str]:
    official: dict[str, dict[str, None]] = defaultdict(dict)
    validating: dict[str, dict[str, None]] = defaultdict(dict)
    tested: dict[str, dict[str, None]] = defaultdict(dict)
    for column in columns:
        for run in column.scored[:1]:
            if run.official_splits:
                official[", ".join(SPLIT_TITLES[split] for split in run.official_splits)][column.data_title] = None
            if run.spec and run.spec.valid_envs:
                validating[listed(run.spec.valid_envs)][column.data.dataset] = None
            if run.spec and (held_out := run.spec.settings.get("oracle_fraction")):
                whole = "the official test examples" if "ood_test" in run.official_splits else "each test environment"
                tested[f"{100 * (1 - held_out):.10g}% of {whole}"][column.data.dataset] = None
    return [
        *(f"The dataset's official splits give {splits} for {listed(data)}." for splits, data in official.items()),
        *(f"OOD-Valid is {envs} for {listed(data)}." for envs, data in validating.items()),
        *(f"OOD-Test is {part} for {listed(data)}." for part, data in tested.items()),
    ]


def sampler_sentences(columns: Sequence[Column]) -> list[str]:
    every = [column for column in without_added(columns) if column.spec]
    by_text: dict[str, list[Column]] = defaultdict(list)
    for column in every:
        for text in dict.fromkeys(_sampling(run.spec) for run in column.runs if run.spec):
            by_text[text].append(column)
    if len(by_text) < 2:
        return [f"Batches are drawn {text}." for text in by_text]
    clauses = [f"{text} for {short_names(same, every)}" for text, same in by_text.items()]
    return [f"Batches are drawn {'; '.join(clauses)}."]


def _sampling(spec: StoredSpec) -> str:
    drawn = spec.settings.get("envs_per_step")
    if drawn and spec.sampler in ("per_environment", "class_balanced"):
        return f"{SAMPLERS[spec.sampler]} of a step, which has {drawn} at random ({spec.sampler})"
    return f"{SAMPLERS[spec.sampler]} ({spec.sampler})"
