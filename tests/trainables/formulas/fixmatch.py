import torch
from torchvision.transforms.v2 import RandAugment

from . import pseudo_label

CASES = ["{threshold: 0.13, penalty_weight: 3, magnitude: 20}"]


def update(reference):
    augment = RandAugment(num_ops=2, magnitude=reference.options.magnitude)
    pseudo_label.teach(reference, torch.cat([augment(image) for image in reference.unlabelled.split(1)]))
