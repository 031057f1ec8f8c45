from torch.nn.functional import cross_entropy

# An untrained network is above these thresholds for some inputs only.
CASES = ["{threshold: 0.13, penalty_weight: 3, ramp_share: 0.15}", "{threshold: 0, ramp_share: 0}"]


def teach(reference, inputs):
    """They learn the classes that are predicted for the target's own inputs."""
    options, risk = reference.options, reference.risks().mean()
    predictions, logits = reference.network(reference.unlabelled)[0].softmax(1), reference.network(inputs)[0]
    pairs = zip(logits, predictions, strict=True)
    total = sum(cross_entropy(own, p.argmax()) for own, p in pairs if p.max() > options.threshold)
    ramp = min(1, reference.number / reference.settings.max_steps / options.ramp_share) if options.ramp_share else 1
    reference.descend(risk + options.penalty_weight * ramp * total / len(inputs))


def update(reference):
    teach(reference, reference.unlabelled)
