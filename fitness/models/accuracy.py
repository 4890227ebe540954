"""The accuracy of the influence model: how well its c agrees with simulation on held-out episodes.

Let x and y be ln(1 + c / SCALE) from the model and from simulation, for the same pair of agents,
state, episode and counterfactual actions. The accuracy is their concordance correlation:

    accuracy = 1 − E[(x − y)²] / (E[x²] + E[y²] − 2 E[x] E[y])

The denominator is the squared error that the model's values would have in a random order. So the
accuracy is 1 for an exact model, and 0 for one that is no better than a random pairing.
"""

import numpy as np

MIN_ACCURACY = 0.5  # the model must halve the squared error of a random pairing
# The default `causal_threshold`. The logarithm makes an error around that value count as much as an
# error in a large c.
SCALE = 0.001


def compute_moments(modelled: np.ndarray, simulated: np.ndarray) -> np.ndarray:
    """Return the sums [5] that `compute_accuracy` needs, given two arrays of c of equal shape.

    The sums of several samples can be added.
    """
    x = np.log1p(modelled / SCALE, dtype=float)
    y = np.log1p(simulated / SCALE, dtype=float)
    return np.array([x.size, x.sum(), y.sum(), (x * x + y * y).sum(), ((x - y) ** 2).sum()])


def compute_accuracy(moments: np.ndarray) -> float:
    """Return the accuracy for `moments` from `compute_moments`. It is 0 if c never varied."""
    sample_count, x_sum, y_sum, square_sum, squared_error = moments
    baseline_error = square_sum - 2 * x_sum * y_sum / max(sample_count, 1)
    return (
        float(1 - squared_error / baseline_error) if baseline_error > 1e-9 * sample_count else 0.0
    )
