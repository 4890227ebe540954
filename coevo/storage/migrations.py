"""Reading run directories of earlier formats as if they had the current one.

Lower layers keep their legacy rules in `coevo.config.legacy_defaults`, for settings, and in
`coevo.provenance.legacy_outputs`, for comparing regression outputs.
"""

from typing import Any

from coevo.config.conditions import ConditionRecord
from coevo.config.legacy_defaults import FORMAT_VERSION, apply_legacy_defaults
from coevo.core.records import Arrays
from coevo.plugins.loader import resolve_builtin_name
from coevo.storage.manifest import make_directory_name


def migrate_manifest(manifest: dict[str, Any]) -> dict[str, Any]:
    """Return the parsed `run.json` of any released format in the current format.

    The records of `manifest` are modified in place.
    """
    version = manifest["format"]
    if version == 1:
        manifest = _migrate_format_1(manifest)
    for record in manifest["entries"]:
        apply_legacy_defaults(record["settings"], version, resolved=True)
        if version <= 6 and not any(kind[-1:].isdigit() for kind in record["kinds"]):
            # The legacy default gives the same kinds as the current one, so leave it unset.
            record["settings"]["domain"].pop("kind_suffix", None)
    return manifest | {"format": FORMAT_VERSION}


def migrate_trial_state(state: Arrays) -> Arrays:
    """Return a checkpoint's state with the current array names."""
    if {"famous", "streams"} <= state.keys():  # up to format 3, `hall_of_fame` was `famous`
        state = dict(state)
        state["hall_of_fame"] = state.pop("famous")
    return state


def drop_legacy_start_outputs(outputs: Arrays) -> Arrays:
    """Return the regression outputs that apply to a champion.

    Up to format 4, the start phase describes only how training began, so it is dropped.
    """
    if "end/G" in outputs and "end/whole/G" not in outputs:
        return {name: array for name, array in outputs.items() if name.startswith("end/")}
    return outputs


def list_directory_owners(records: list[ConditionRecord]) -> list[ConditionRecord]:
    """Return, for each trial directory, the record whose trials it holds.

    In format 1, records of several lengths share a directory, which holds the longest's trials.
    """
    by_length = sorted(records, key=lambda record: record.length)
    return list({record.folder: record for record in by_length}.values())


def _migrate_format_1(manifest: dict[str, Any]) -> dict[str, Any]:
    directories_by_id: dict[str, str] = {}
    for record in manifest["entries"]:
        directory = make_directory_name(record["name"], record["id"])
        record["folder"] = directories_by_id.setdefault(record["id"], directory)
        record["settings"] = _replace_builtin_references(record["settings"])
        record["own"] = [["seed"], ["policy"], ["learner"], ["fitness"]]
        record["placement"] = [["policy", "device"]]
        record["episodes_per_step"] = _compute_episodes_per_step(record)
        # Format 1 indexed code by module name and not by file, and stored no runnable objects.
        record["code"] = {
            name if name.endswith(".py") else f"{name}.py": digest
            for name, digest in record["code"].items()
            if name.endswith(".py") or name.isidentifier()
        }
    return manifest | {"begun_in": 1}


def _replace_builtin_references(value: Any) -> Any:
    """Replace each reference to a built-in component with the component's name.

    Format 1 stored a built-in that was passed from Python by its module, which may have moved.
    """
    if isinstance(value, dict):
        return {name: _replace_builtin_references(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_replace_builtin_references, value))
    return resolve_builtin_name(value) if isinstance(value, str) else value


def _compute_episodes_per_step(record: dict[str, Any]) -> int:
    """Return the training episodes per step of a format 1 record, which did not store them."""
    learner = record["settings"]["learner"]
    if "population" not in learner:
        return 1
    team_count = learner["population"] * learner.get("teams_per_individual", 1)
    if learner["hall_of_fame"]:
        team_count = 1 + team_count * _count_subpopulations(record)
    return int(team_count * learner["episodes"])


def _count_subpopulations(record: dict[str, Any]) -> int:
    """Return the number of a format 1 record's learning agents, or kinds if genomes are shared."""
    settings = record["settings"]
    groups = settings["domain"].get("agents")
    tables = groups.items() if isinstance(groups, dict) else []
    scripted_groups = [name for name, table in tables if table.get("behaviour", "learn") != "learn"]
    subpopulations = record["kinds" if settings["learner"]["shared_genomes"] else "agents"]
    return len(
        {
            subpopulation
            for agent, subpopulation in zip(record["agents"], subpopulations, strict=True)
            if agent.rpartition("_")[0] not in scripted_groups
        }
    )
