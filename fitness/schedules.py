"""Settings that change over the generations of a trial."""

from typing import Annotated, Any

from pydantic import Field, create_model

from domains.core.component import REPLACE_ON_MERGE, Count, Settings, make_union_validator


def make_scheduled_type(expected: str = "a number", **limits: Any) -> Any:
    """Return the type of a setting that is a number within `limits`, or a schedule of such numbers.
    `expected` describes the allowed numbers in error messages."""
    number_type: Any = Annotated[float, Field(**limits)]
    fields: dict[str, Any] = {"from": number_type, "to": number_type, "generations": Count}
    schedule_type = create_model("Schedule", __base__=Settings, **fields)
    description = f"{expected}, or {{ from = a, to = b, generations = n }} with two such numbers"
    return Annotated[
        number_type | schedule_type, make_union_validator(description), REPLACE_ON_MERGE
    ]


def evaluate_schedule(setting: Any, generation: int) -> float:
    """Return the value of a scheduled setting in a generation.

    The value is `from` in generation 1, and moves linearly to `to` over `generations` generations.
    In generation 0, which means outside training, it is `to`.
    """
    if not isinstance(setting, Settings):
        return float(setting)
    schedule = dict(setting)
    fraction = min((generation - 1) / schedule["generations"], 1) if generation else 1
    return float((1 - fraction) * schedule["from"] + fraction * schedule["to"])


def get_schedule_maximum(setting: Any) -> float:
    """Return the highest value that a scheduled setting ever takes."""
    return max(evaluate_schedule(setting, 1), evaluate_schedule(setting, 0))
