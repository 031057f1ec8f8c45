from .base import Algorithm, Loss, Step


class ERM(Algorithm):
    """Empirical risk minimisation: the mean of the environments' cross-entropies."""

    def loss(self, step: Step) -> Loss:
        return Loss(step.risks.mean())
