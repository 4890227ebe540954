"""Notes on the rows of a table that were trained with a fallback instead of their own fitness."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from coevo.rendering.tables.text_table import apply_user_label
from coevo.results.condition_results import ConditionResult

# A model needs a few iterations before it can be used, which needs no note in a longer trial.
MIN_FRACTION = 0.1


def format_fallback_notes(
    results: Iterable[ConditionResult], labels: Mapping[str, str]
) -> list[str]:
    """Return a note for each result in which a trial used a fallback.

    The fallback must cover at least `MIN_FRACTION` of that trial's training episodes. `labels` maps
    names to the text to show.
    """
    notes = []
    for result in results:
        fractions = defaultdict(list)
        for trial in result.included_trials:
            for name, by_test in trial.fallbacks.items():
                fractions[name].append(by_test[-1])
        method = apply_user_label(result.method, labels)
        world = apply_user_label(result.task_name, labels)
        for name, by_trial in fractions.items():
            if max(by_trial) >= MIN_FRACTION:
                amount = "all" if min(by_trial) == 1 else f"{min(np.mean(by_trial), 0.99):.0%}"
                notes.append(
                    f"{method} in {world} fell back to {name} in {amount} of its training episodes."
                )
    return notes
