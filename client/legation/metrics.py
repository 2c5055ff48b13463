"""Metrics that combine over sites as if the data were pooled. Return them from `train` or `validate`."""

from legation_shared.experiments.metrics import AUC, Confusion, Dice, Sum

__all__ = ["AUC", "Confusion", "Dice", "Sum"]
