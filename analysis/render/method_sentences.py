"""The caption's account of the steps and the validation data that an algorithm keeps for itself."""

from ..summary.columns import without_added
from ..summary.summarize import Summary
from .phrases import listed, value_range


def method_sentences(summary: Summary) -> list[str]:
    staged, refitted = [], []
    for column in without_added(summary.columns):
        # Under a protocol, each trial's run has settings of its own.
        runs = column.scored if column.choices else column.scored[:1]
        records = [record for run in runs if (record := summary.results.record(run.key))]
        if any(lengths := [record.first_stage_steps for record in records]):
            staged.append(f"{value_range(lengths)} for {column.name}")
        if any(record.refit_examples for record in records):
            refitted.append(column.name)
    sentences = []
    if staged:
        sentences.append(
            f"Steps include those of a first network, which is not scored: {listed(staged)}. "
            "Checks and averaging count from the start of the second."
        )
    if refitted:
        sentences.append(
            "The head is refitted on half of the validation data, and ID-Valid is the other half, "
            f"for {listed(refitted)}."
        )
    return sentences
