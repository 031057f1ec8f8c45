from itertools import combinations

import torch

from .shared import descend_penalized

CASES = ["{penalty_weight: 3}", "{penalty_weight: 3, unlabelled: true}"]


def mean_kernel(a, b):
    distances = (a[:, None] - b[None]).square().sum(2)
    return sum(torch.exp(-(10.0**power) * distances).mean() for power in range(-3, 4))


def discrepancy(environments):
    pairs = list(combinations(environments, 2))
    return sum(mean_kernel(a, a) + mean_kernel(b, b) - 2 * mean_kernel(a, b) for a, b in pairs) / len(pairs)


def update(reference):
    penalty = discrepancy(reference.aligned_features())
    descend_penalized(reference, reference.risks().mean(), penalty)
