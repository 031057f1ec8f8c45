import torch

from shiftsweep.trainables.algorithms import Algorithm, Loss, Step


class EqualConfidence(Algorithm):
    """Ask the network to be as confident in one training environment as in the others."""

    weight: float = 1.0

    def loss(self, step: Step) -> Loss:
        confidences = [each.logits.softmax(dim=1).amax(dim=1).mean() for each in step.environments]
        return Loss(step.risks.mean(), penalty=torch.stack(confidences).var(), weight=self.weight)
