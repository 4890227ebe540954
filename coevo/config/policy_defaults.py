"""The default of `policy.hidden`, which depends on the learner and on any warm start."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from coevo.config.components import resolve_component_class
from coevo.config.conditions import ConditionRecord
from coevo.config.merging import MergedSettings
from coevo.config.text import get_nested_value, iter_leaves
from coevo.learners.protocol import Learner
from coevo.learners.warm_start import StartFrom
from coevo.policies.mlp import MLP

# Returns the records of the run directory at a path, or none if it cannot be read.
RecordReader = Callable[[str], list[ConditionRecord]]


def set_default_hidden(merged: MergedSettings, read_records: RecordReader) -> None:
    """Give each built-in MLP without `hidden` the layers of its warm start, or its learner's."""
    learner = merged.tree.get("learner", {})
    learner_type = learner.get("type", Learner.get_default_choice(learner))
    learner_class = resolve_component_class(
        Learner, learner_type, ("learner", "type"), merged.loader
    )
    sources = []
    with suppress(ValueError):  # building the learner reports an invalid `start_from`
        sources = _select_records(StartFrom.model_validate(learner.get("start_from")), read_records)
    for key, field in merged.fields.items():
        if field is not MLP.model_fields["hidden"]:
            continue
        values = [get_nested_value(record.settings, key) for record in sources]
        is_inherited = values and values[0] is not None and values.count(values[0]) == len(values)
        default = values[0] if is_inherited else learner_class.default_hidden
        if default is not None:
            table: Any = merged.tree
            for name in key[:-1]:
                table = table.setdefault(name, {})
            table.setdefault("hidden", list(default))


def _select_records(start_from: StartFrom, read_records: RecordReader) -> list[ConditionRecord]:
    """Return the records that `start_from` could select. A filter that matches none is ignored."""
    names = start_from.only or start_from.namesake
    where = {".".join(key): value for key, value in iter_leaves(start_from.where)}
    filters: list[Callable[[ConditionRecord], bool]] = [
        lambda record: all(record.get_setting(key) == value for key, value in where.items()),
        lambda record: record.name in (names if isinstance(names, list) else [names]),
        lambda record: record.world == start_from.home_world,
    ]
    records = read_records(start_from.run)
    for is_selected in filters:
        records = list(filter(is_selected, records)) or records
    return records
