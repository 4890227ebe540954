"""Running statistics that standardise a network's inputs or targets."""

import torch
from torch import Tensor

from domains.core.errors import InputError

MIN_BATCH_WEIGHT = 0.01  # so that the statistics follow a policy that keeps changing
MAX_STANDARDISED_RANGE = 10  # limits the gain on a feature that is rarely active


class Normaliser(torch.nn.Module):
    """Estimates each feature's `offset` and `scale`. A feature that has not varied has scale 1.

    The offset is 0 for a feature whose mean is within a standard deviation of 0, since such a
    feature is usually 0 when inactive. It approaches the mean as that moves further away.
    `quantity` is what an error message calls the values.
    """

    batch_count: Tensor
    mean: Tensor
    variance: Tensor
    max_range: Tensor
    offset: Tensor
    scale: Tensor

    def __init__(self, feature_count: int, quantity: str = "observations") -> None:
        super().__init__()
        self.quantity = quantity
        self.register_buffer("batch_count", torch.tensor(0))
        for name in "mean", "variance", "max_range", "offset":
            self.register_buffer(name, torch.zeros(feature_count))
        self.register_buffer("scale", torch.ones(feature_count))

    def update(self, values: Tensor) -> None:
        """Add `values` [sample, feature] to the statistics. Raise InputError if they overflow."""
        if not len(values):
            return
        self.batch_count += 1
        weight = max(1 / int(self.batch_count), MIN_BATCH_WEIGHT)
        batch_mean = values.mean(0)
        shift = batch_mean - self.mean
        batch_variance = (values - batch_mean).square().mean(0)
        self.mean += weight * shift
        self.variance.lerp_(batch_variance + (1 - weight) * shift**2, weight)
        if not self.variance.isfinite().all():
            raise InputError(
                f"PPO cannot standardise {self.quantity} of magnitude {values.abs().max():.3g}, "
                "since their variance overflows float32; scale them to below 1e15"
            )
        self.max_range = self.max_range.maximum(values.amax(0) - values.amin(0))
        self.offset = self.mean * (1 - self.variance / self.mean.square().clamp(min=1e-30)).relu()
        scale = (self.variance + (self.mean - self.offset) ** 2).sqrt()
        scale = scale.maximum(self.max_range / MAX_STANDARDISED_RANGE)
        self.scale = scale.where(self.max_range > 1e-6 * self.mean.abs(), 1)

    def forward(self, values: Tensor) -> Tensor:
        """Return `values` [..., feature], standardised."""
        return (values - self.offset) / self.scale
