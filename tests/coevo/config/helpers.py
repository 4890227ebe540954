"""Helpers with which tests write and resolve configs."""

from pathlib import Path

from coevo.config.study import resolve_study


def write_config(name, *lines):
    Path(name).write_text("\n".join(lines))
    return name


def resolve_records(*args, **options):
    return [condition.record for condition in resolve_study(*args, **options).conditions]
