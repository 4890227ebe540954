"""Falling back to the CPU where a stored condition's devices are unavailable."""

import copy
import logging
from functools import cache

from coevo.config.conditions import ConditionRecord
from coevo.config.sections import SetupFactory
from coevo.config.text import Table, format_setting, get_nested_value
from coevo.plugins.loader import PluginLoader
from domains.core.errors import InputError


def get_runnable_settings(record: ConditionRecord, loader: PluginLoader) -> Table:
    """Return `record.settings`, with every device set to "cpu" if they cannot be built here."""
    device_keys = [key for key in record.placement if key[-1] == "device"]
    devices = {key: get_nested_value(record.settings, key) for key in device_keys}
    devices = {key: device for key, device in devices.items() if device not in (None, "cpu")}
    if not devices:
        return record.settings
    try:
        SetupFactory.from_settings(record.settings, loader)()
    except InputError:
        settings = copy.deepcopy(record.settings)
        for key in devices:
            get_nested_value(settings, key[:-1])[key[-1]] = "cpu"
        SetupFactory.from_settings(settings, loader)()  # raises if no device caused the error
        _warn_about_fallback(", ".join(format_setting(*item) for item in devices.items()))
        return settings
    return record.settings


@cache  # once for each process, however many conditions use the devices
def _warn_about_fallback(device_settings: str) -> None:
    logging.getLogger("coevo").warning(
        "the run's %s is unavailable, so its teams are evaluated on the CPU", device_settings
    )
