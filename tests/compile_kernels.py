"""Fill numba's cache with the kernels that most tests use. It needs no optional dependency.

`.ci/run` runs this during the install. Otherwise each pytest worker compiles the same kernels.
"""

import coevo

SMALL_OVERRIDES = {"learner.population": 16, "domain.steps": 6}
CASES = [
    ("poi-capture", "dynamic", SMALL_OVERRIDES),
    ("poi-capture", "causal", SMALL_OVERRIDES),
    ("poi-capture", "G", SMALL_OVERRIDES | {"policy.type": "gru"}),
    ("pairs", "D", SMALL_OVERRIDES | {"learner.pooled": "partial"}),
    ("coupled", "D++", SMALL_OVERRIDES),
    ("beach", "D", {"learner.episodes": 2}),
    ("gridworld", "D", {"learner.episodes": 2}),
]

if __name__ == "__main__":
    for preset, condition, overrides in CASES:
        trial = coevo.start(preset, overrides, only=condition)
        trial.test_untrained()
        trial.step()
