"""Checking trust in a run directory's `config.toml`, which can name code as its manifest can."""

import re
from collections.abc import Iterator
from functools import partial
from importlib.machinery import all_suffixes
from pathlib import Path
from typing import Any

from coevo.config.conditions import ConditionRecord
from coevo.config.documents import ConfigSource
from coevo.config.study import Study, resolve_study
from coevo.config.text import Table, list_preset_names, read_table
from coevo.storage import trust
from coevo.storage.run_directory import RunDirectory, replace_none_values
from domains.core.errors import InputError


def resolve_trusted_study(
    config: ConfigSource,
    *args: Any,
    trust_code: bool = False,
    out: str | Path | None = None,
    **options: Any,
) -> Study:
    """Call `resolve_study`, with `check_config_trusted` applied to every config file that it reads.

    That covers the files named by `extends` and `worlds`, in a config or in an override. If a
    warm start's source is gone, the conditions in `out` supply the defaults that it gave them.
    """
    check_file = partial(check_config_trusted, trust_code=trust_code)

    def read_records(path: str) -> list[ConditionRecord]:
        return _read_records(path) or (_read_records(out) if out else [])

    return resolve_study(config, *args, check_file=check_file, read_records=read_records, **options)


def _read_records(path: str | Path) -> list[ConditionRecord]:
    try:
        return RunDirectory.open_existing(path).manifest.entries
    except InputError:  # a warm start reports this later, unless it has stored copies
        return []


def check_config_trusted(config: ConfigSource, trust_code: bool = False) -> None:
    """Raise InputError if `config` is a run directory's `config.toml`, and names untrusted code.

    Any other config is implicitly trusted. With `trust_code`, the directory's code and its config
    are added to the trust store.
    """
    if not isinstance(config, str | Path):
        return
    path = Path(config)
    if path.is_symlink():
        check_config_trusted(path.resolve(), trust_code)
    if not (path.name == "config.toml" and path.is_file() and path.with_name("run.json").is_file()):
        return
    table = read_table(path)
    descriptions = [
        description
        for settings in _list_setting_tables(table)
        for description in trust.describe_references(settings)
    ]
    descriptions += [f"{key} = {name!r}" for key, name in _iter_referenced_files(table)]
    if not descriptions:
        return
    directory = RunDirectory(path.parent)
    modules = _read_sibling_modules(path)
    module_digests = {trust.hash_values("file", name, source) for name, source in modules.items()}
    config_digest = trust.hash_values("config", table)
    if trust_code:
        directory.trust_code()
        trust.add_trusted_digests({*module_digests, config_digest})
    elif not (
        (trust.is_trusted([config_digest]) or _matches_trusted_records(table, directory))
        and trust.is_trusted(module_digests)
    ):
        descriptions += [str(directory.path / name) for name in modules]
        raise trust.make_untrusted_code_error(path, descriptions)


def _iter_referenced_files(config: Table) -> Iterator[tuple[str, Any]]:
    """Yield the key and name of each other file that a config reads, which could name any code."""
    references = [("extends", config.get("extends", False))]
    worlds = config.get("worlds")
    if isinstance(worlds, list):
        references += [("worlds", world) for world in worlds]
    elif isinstance(worlds, dict):
        tables = (table for table in worlds.values() if isinstance(table, dict))
        references += [("extends", table.get("extends", False)) for table in tables]
    return (
        (key, name)
        for key, name in references
        if name is not False and name not in list_preset_names()
    )


def _list_setting_tables(config: Table) -> list[Table]:
    """Return a config's shared settings, followed by the settings of each condition."""
    worlds = config.get("worlds")
    if config.keys() == {"worlds"} and isinstance(worlds, dict):
        tables_by_world = [
            _list_setting_tables(table if isinstance(table, dict) else {})
            for table in worlds.values()
        ]
        # This is the form in which a run stores its worlds.
        if all(shared == {"extends": False} for shared, *_ in tables_by_world):
            return [
                {},
                *(condition for _, *conditions in tables_by_world for condition in conditions),
            ]
    conditions = config.get("conditions")
    if not (
        isinstance(conditions, dict)
        and all(isinstance(table, dict) for table in conditions.values())
    ):
        return [config]
    return [{key: config[key] for key in config if key != "conditions"}, *conditions.values()]


def _read_sibling_modules(config_path: Path) -> dict[str, str]:
    """Return the text of each module in a config's directory, by relative path.

    The config's plug-ins are read from there, not from `code/`, and can import any of these
    modules.
    """
    modules = {}
    for path in sorted(config_path.parent.rglob("*")):
        name = path.relative_to(config_path.parent).as_posix()
        is_generated = re.fullmatch(r"code/[0-9a-f]{12}\.py", name) or "__pycache__" in path.parts
        if name.endswith(tuple(all_suffixes())) and path.is_file() and not is_generated:
            modules[name] = path.read_text("utf-8-sig", "surrogateescape")
    return modules


def _matches_trusted_records(config: Table, directory: RunDirectory) -> bool:
    """Return whether each condition that names code names exactly the code of a trusted record."""
    shared, *conditions = _list_setting_tables(config)
    if shared:
        return False
    records_by_call = {
        str(trust.list_call_settings(replace_none_values(stored_record.settings))): stored_record
        for stored_record in directory.manifest.entries
    }
    for settings in filter(trust.list_code_references, conditions):
        record = records_by_call.get(str(trust.list_call_settings(settings)))
        if record is None or "sweep" in settings:
            return False
        directory.load_plugins(record)  # raises InputError if the record is untrusted
    return True
