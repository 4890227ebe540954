"""A custom influence heuristic: k influences j while they move the same way."""

import numpy as np

import coevo


def heading(rollout, k, j, alignment: float = 0.5):
    moves = np.diff(rollout.positions[:, [k, j]], axis=0, prepend=np.nan)
    return np.fmax((moves[:, 0] * moves[:, 1]).sum(axis=1) - alignment, 0)


if __name__ == "__main__":
    print(coevo.train("poi-capture", {"fitness.influence": heading}, only="dynamic"))
