"""A protocol's runs: each trial has draws of its own, and draw 0 is the defaults."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from ...trainables.store.launches import DRAW
from ..config.merge import MergedConfig, merge
from ..config.search_space import random_draw
from .runs import RunTemplate
from .templates import TemplateBuilder


def trial_templates(builder: TemplateBuilder, config: MergedConfig, seed: int) -> Iterator[RunTemplate]:
    """Each is for this seed alone. With a grid, each of its points in each draw has a number of its own."""
    defaults = merge(builder.sweep, config.dataset_label, config.algorithm_label, drawn=False)
    defaults = replace(defaults, control_for=config.control_for)
    numbers: dict[str, dict[tuple[int, str], int]] = defaultdict(dict)
    for sample in range(builder.sweep.header.num_samples or 1):
        for template in builder.build(config if sample else defaults, random_draw(sample, seed)):
            labels = template.labels
            taken = numbers[repr(labels.variant)]
            number = taken.setdefault((sample, repr(labels.setting)), len(taken))
            yield replace(template, labels=replace(labels, setting={DRAW: str(number)} | labels.setting), seed=seed)
