"""One run's reliability diagrams as SVG, for MLflow. By hand, since matplotlib takes longer than a small trial."""

import re
from collections.abc import Collection, Iterable, Mapping
from html import escape

import numpy as np

from ...trainables.metrics import ECE_BINS, ORACLE_SPLIT, ece, top_label
from ..stats.calibration import Bins, reliability
from ..summary.runs import SplitEnv, TopLabels

# In pixels: a diagram's side, its margins, and the space that it takes with its labels.
SIDE, LEFT, TOP, CELL_WIDTH, CELL_HEIGHT = 200, 44, 40, 270, 300
PER_ROW = 3


def drawn_splits(splits: Collection[str]) -> list[str]:
    """The training split is drawn only if there is no other."""
    return [split for split in splits if split not in ("id_train", ORACLE_SPLIT)] or list(splits)


def diagrams(top_labels: TopLabels, bins: int) -> dict[SplitEnv, Bins]:
    """One run's bins for each environment."""
    splits = drawn_splits(top_labels)
    return {(split, env): reliability(*pair, bins) for split in splits for env, pair in top_labels[split].items()}


def in_drawing_order(environments: Iterable[SplitEnv]) -> list[SplitEnv]:
    """The test environments come first, and then those of ood_valid."""
    return sorted(environments, key=lambda split_env: (split_env[0] != "ood_test", split_env[0] != "ood_valid"))


def reliability_svg(predictions: Mapping[str, np.ndarray]) -> str:
    """From a run's saved arrays: `SPLIT/ENVIRONMENT/logits` (n, classes) and `SPLIT/ENVIRONMENT/labels` (n,).

    It asks only for those that it draws, and holds one environment's at a time. Those of `confidences.npz` do too.
    """
    if kept := "finished" in predictions:
        names = [name for name in predictions if "/" in name and name.split("/")[1:-1] != ["attributes"]]
    else:
        names = [name.removesuffix("/logits") for name in predictions if name.endswith("/logits")]
    stored = [name.partition("/")[::2] for name in names]
    splits, panels = drawn_splits({split for split, _ in stored}), []
    for n, name in enumerate(f"{split}/{env}" for split, env in in_drawing_order(stored) if split in splits):
        if kept:
            panel = _panel(name, np.abs(signed := predictions[name]).astype(np.float64), signed > 0)
        else:
            panel = _panel(name, *top_label(predictions[f"{name}/logits"], predictions[f"{name}/labels"]))
        x, y = n % PER_ROW * CELL_WIDTH + LEFT, n // PER_ROW * CELL_HEIGHT + TOP
        panels.append(f'<g transform="translate({x} {y})">{panel}</g>')
    width, height = PER_ROW * CELL_WIDTH, -(-len(panels) // PER_ROW) * CELL_HEIGHT
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" '
        f'font-size="11" text-anchor="middle"><rect width="100%" height="100%" fill="white"/>{"".join(panels)}</svg>'
    )


def _panel(name: str, confidence: np.ndarray, correct: np.ndarray) -> str:
    bins = reliability(confidence, correct, ECE_BINS)
    title = escape(re.sub(r"[\x00-\x1f]", " ", name)).encode("ascii", "xmlcharrefreplace").decode()
    parts = [f'<text x="{SIDE / 2}" y="-20" font-weight="bold">{title}</text>']
    parts.append(
        f'<text x="{SIDE / 2}" y="-6">accuracy {correct.mean():.1%}, ECE {ece(confidence, correct):.2%}</text>'
    )
    left_edges, width = bins.spans(SIDE)
    for index in bins.filled:
        x, height = left_edges[index], bins.accuracy[index] * SIDE
        parts.append(
            f'<rect x="{x}" y="{SIDE - height:.1f}" width="{width - 1}" height="{height:.1f}" fill="#56B4E9"/>'
        )
        parts.append(
            f'<path d="M{x} {SIDE - bins.confidence[index] * SIDE:.1f}h{width - 1}" stroke="#D55E00" stroke-width="2"/>'
        )
        label = f"translate({x + width / 2 + 3} {SIDE - 3}) rotate(-90)"
        parts.append(f'<text transform="{label}" text-anchor="start" font-size="9">n={bins.counts[index]}</text>')
    parts.append(f'<path d="M0 0V{SIDE}H{SIDE}V0zM0 {SIDE}L{SIDE} 0" fill="none" stroke="#777"/>')
    for tick in (0, 0.5, 1):
        parts.append(f'<text x="{tick * SIDE}" y="{SIDE + 14}">{tick}</text>')
        parts.append(f'<text x="-12" y="{SIDE * (1 - tick) + 4}">{tick}</text>')
    parts.append(f'<text x="{SIDE / 2}" y="{SIDE + 30}">confidence (orange: the bin\'s mean)</text>')
    parts.append(f'<text transform="translate(-28 {SIDE / 2}) rotate(-90)">accuracy</text>')
    return "".join(parts)
