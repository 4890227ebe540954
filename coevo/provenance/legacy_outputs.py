"""The rules for comparing regression outputs that earlier formats stored.

Array names are those of one phase, without the `start/` or `end/` prefix.
"""

from coevo.core.records import ROUNDING_KEY, Arrays

# Up to format 6, the arrays of `step/` had no prefix, and no release was stored.
_UNPREFIXED_STEP_NAMES = {"offspring", "champions", "noise"}
# Up to format 4, these arrays were the only platform fingerprint. Learners still compute them.
FINGERPRINT_NAMES = {ROUNDING_KEY}
# Marks the outputs of a condition that uses `gru`. Up to release 0.11, which stored no such mark,
# that policy ran in torch. It rounded differently there, as it would on another platform.
GRU_KERNEL_KEY = "arithmetic/gru_kernel"


def get_ignored_names(outputs: Arrays) -> set[str]:
    """Return the names that must not be compared as results, although they have no group prefix."""
    if "source/release" in outputs:
        return FINGERPRINT_NAMES
    return FINGERPRINT_NAMES | _UNPREFIXED_STEP_NAMES


def has_untrained_test(records: Arrays) -> bool:
    """Return whether a trial's curve begins at step 0. Up to format 4, no curve did."""
    return 0 in records.get("curve.step", ())[:1]
