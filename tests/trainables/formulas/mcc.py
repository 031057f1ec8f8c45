import torch
from torch.distributions import Categorical

from .shared import descend_penalized

CASES = ["{penalty_weight: 30, temperature: 0.1}", "{penalty_weight: 100}"]


def update(reference):
    p = (reference.network(reference.unlabelled)[0] / reference.options.temperature).softmax(1)
    weights = 1 + torch.exp(-Categorical(p.detach()).entropy())
    confusion = p.T @ torch.diag(len(p) * weights / weights.sum()) @ p
    confusion = confusion / confusion.sum(1, keepdim=True)
    descend_penalized(reference, reference.risks().mean(), (confusion.sum() - confusion.trace()) / len(confusion))
