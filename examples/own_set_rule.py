"""A custom set rule: once influenced, an agent stays in its influencer's set."""

import numpy as np

import coevo


def lasting(strengths):
    return np.logical_or.accumulate(strengths > 0, axis=1)


if __name__ == "__main__":
    print(
        coevo.train("relay", {"fitness.sets": lasting, "learner.generations": 30}, only="dynamic")
    )
