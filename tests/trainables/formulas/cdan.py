import math

import torch
from torch.distributions import Categorical
from torch.nn.functional import binary_cross_entropy_with_logits

CASES = [
    "{penalty_weight: 3, discriminator_width: 8, discriminator_lr_factor: 2}",
    "{max_products: 0, entropy_conditioning: true, discriminator_width: 8}",
]
LEARNS = "{discriminator_width: 32}"


def update(reference):
    """Two players, each with its own loss and optimizer."""
    options, source = reference.options, torch.cat([inputs for inputs, _ in reference.batches])
    logits, features = reference.network(torch.cat([source, reference.unlabelled]))
    p = logits.softmax(1).detach()
    if p.shape[1] * features.shape[1] > options.max_products:
        kept = reference.modules["products"].state_dict()
        inputs = (features @ kept["of_features"]) * (p @ kept["of_classes"]) / 32
    else:
        inputs = torch.stack([torch.kron(own, f) for own, f in zip(p, features, strict=True)])
    is_source = torch.arange(len(p)) < len(source)
    weights = torch.where(is_source, 1 / len(source), 1 / len(reference.unlabelled))
    if options.entropy_conditioning:
        weights = weights * (1 + torch.exp(-Categorical(p).entropy()))
    guesses = reference.modules["discriminator"](inputs)[:, 0]
    loss = binary_cross_entropy_with_logits(guesses, is_source.float(), weights / weights.sum(), reduction="sum")

    factor = options.penalty_weight * math.tanh(5 * (reference.number - 1) / reference.settings.max_steps)
    lr = options.discriminator_lr_factor * reference.settings.lr
    moves = [
        (reference.optimizer("adversary", reference.modules.parameters(), lr=lr), loss),
        (reference.optimizer("network", reference.network.parameters()), reference.risks().mean() - factor * loss),
    ]
    for optimizer, objective in moves:
        optimizer.zero_grad()
        objective.backward(inputs=optimizer.param_groups[0]["params"], retain_graph=True)
    for optimizer, _ in moves:
        optimizer.step()
