from itertools import combinations

import torch

from .shared import descend_penalized

CASES = ["{penalty_weight: 30}", "{penalty_weight: 30, unlabelled: true}"]


def update(reference):
    distances = [
        (a.mean(0) - b.mean(0)).square().mean() + (torch.cov(a.T) - torch.cov(b.T)).square().mean()
        for a, b in combinations(reference.aligned_features(), 2)
    ]
    descend_penalized(reference, reference.risks().mean(), sum(distances) / len(distances))
