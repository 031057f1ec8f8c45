import torch
from torch.nn.functional import cross_entropy

CASES = [
    "{penalty_weight: 3, gradient_penalty: 20, discriminator_width: 8, discriminator_dropout: 0.1}",
    "{discriminator_steps: 2, beta1: 0, discriminator_lr_factor: 2, discriminator_weight_decay: 0.1}",
    "{discriminator_steps: 0, penalty_weight: 0.5, gradient_penalty: 2, discriminator_depth: 1}",
    "{unlabelled: true, discriminator_steps: 0, penalty_weight: 3, discriminator_width: 8}",
]
# By default only every second step trains the classifier, and 75 steps are too few.
LEARNS = "{discriminator_steps: 0}"


def play(reference, inputs, example_weights):
    """Two players, each with its own loss and optimizer. The discriminator reads `inputs`."""
    options, turns = reference.options, reference.options.discriminator_steps
    sources = torch.tensor([number for number, own in enumerate(reference.aligned_features()) for _ in own])
    guesses = reference.modules["discriminator"](inputs)
    losses = [cross_entropy(guess, source) for guess, source in zip(guesses, sources, strict=True)]
    slopes = [torch.autograd.grad(loss, inputs, create_graph=True)[0][row] for row, loss in enumerate(losses)]
    loss = sum(weight * each for weight, each in zip(example_weights, losses, strict=True))
    loss = loss + options.gradient_penalty * sum(slope @ slope for slope in slopes) / len(slopes)

    betas, lr = (options.beta1, 0.9), options.discriminator_lr_factor * reference.settings.lr
    decay, moves = options.discriminator_weight_decay, []
    if turns == 0 or reference.number % (turns + 1) < turns:
        optimizer = reference.optimizer(
            "adversary", reference.modules.parameters(), lr=lr, weight_decay=decay, betas=betas
        )
        moves.append((optimizer, loss))
    if reference.number % (turns + 1) == turns:
        optimizer = reference.optimizer("network", reference.network.parameters(), betas=betas)
        moves.append((optimizer, reference.risks().mean() - options.penalty_weight * loss))
    for optimizer, objective in moves:
        optimizer.zero_grad()
        objective.backward(inputs=optimizer.param_groups[0]["params"], retain_graph=True)
    for optimizer, _ in moves:
        optimizer.step()


def update(reference):
    features = torch.cat(reference.aligned_features())
    play(reference, features, [1 / len(features)] * len(features))
