"""Write docs/api.md from the docstrings, and list any arguments that they do not explain.

A test fails when the page is out of date.
"""

import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path

import coevo
from coevo.analysis.crossplay import Crossplay
from coevo.analysis.diagnosis import Diagnosis
from coevo.analysis.freeze import FreezeStudy
from coevo.analysis.influence import InfluenceReport
from coevo.analysis.replay import Replay
from coevo.analysis.scoring import Score
from coevo.core.package_digest import PACKAGES
from coevo.learners.setup import Setup
from coevo.rendering.plots.canvas import FigureOptions
from coevo.rendering.report import Report
from coevo.reports.comparison import Comparison
from domains.core.component import Component, FastPathDescriptor
from domains.core.presence import Counterfactuals

PAGE = Path(__file__).with_name("api.md")
# A string names something that `coevo` exports. The other classes are never imported by users.
SECTIONS = {
    "Functions": [name for name in coevo.__all__ if name.islower()],
    "Results": ["Results", Report, FigureOptions, "Champion", Replay, InfluenceReport, FreezeStudy],
    "Credit": ["Fitness", "Rollout", "Influence", "SetRule", "Potential", "Heuristic"],
    "Domains": ["Domain", "Agent", "Landmark", "Trajectory", "RoverDomain"],
    "Learning": ["Policy", "Optimiser", "Learner", "Trial", Setup],
    "Errors": ["InputError", "ContractError", "TrialsFailed"],
}
SECTIONS["Results"] += [Diagnosis, Crossplay, Comparison, Score]
SECTIONS["Credit"].insert(2, Counterfactuals)
# By class, the members that have public names, but that only coevo itself calls or overrides.
INTERNAL = {
    "Results": "compared_pairs has_metric has_sweep valid_names",
    "Champion": "memory",
    "Replay": "title",
    "FreezeStudy": "domain teammates",
    "Counterfactuals": "check_changes compute_mean_change_counts",
    "Influence": "measure_pairs",
    "SetRule": "select_members",
    "Domain": """
        get_output_noise check_trainable check_counterfactual_support has_positions
        has_custom_metrics has_shaped_rewards rescore observe_some run_native_rollout
        run_branchable_rollout record_native_rollout record_noisy_rollout
        make_native_responder make_action_converter default_probe_count landmark_names
        build_trajectory state_bytes can_end_early reachable_pair_count
    """,
    "Agent": "spaces add_observations remove_bounds",
    "Trajectory": "ends_early lane_positions bounding_boxes",
    "RoverDomain": "layout engine get_group_setting copy_offsets",
    "Policy": """
        make_actor get_compiled_actor fold_inputs map_agents supports_library make_native_actor
        validate_outputs unwrap bound_outputs
    """,
    "Optimiser": "estimate_memory elite_team_count initialise_subpopulations update_subpopulations",
    "Learner": """
        length_key length list_subpopulations count_episodes_per_step estimate_memory
        count_tasks_per_step
    """,
    "Trial": """
        inherit_genomes progress get_rollout_context save load compute_regression_outputs
        append_records
    """,
}
GOOGLE_SECTION = re.compile(
    r"^(Args|Attributes|Returns|Yields|Raises):\n((?: +.*\n|\n)+)", re.MULTILINE
)


def resolve_item(item):
    """Return the name to show for an item of SECTIONS, and its function or class."""
    if isinstance(item, str):
        return f"coevo.{item}", getattr(coevo, item)
    return item.__name__, item


LISTED = dict(resolve_item(item) for items in SECTIONS.values() for item in items)
NAME_OF = {target: name for name, target in LISTED.items()}


def get_docstring(target, name):
    """Return a docstring without its indentation, and stop if there is none."""
    # Python gives a dataclass or a named tuple without a docstring its signature as one.
    is_generated = inspect.isclass(target) and str(target.__doc__).startswith(f"{target.__name__}(")
    if not target.__doc__ or is_generated:
        raise SystemExit(f"{name} needs a docstring")
    return inspect.cleandoc(target.__doc__)


def convert_docstring(docstring):
    """Return a docstring's prose, and a list of bullets made from its Google-style sections."""
    bullets = []
    for heading, body in GOOGLE_SECTION.findall(docstring + "\n"):
        if heading in ("Returns", "Yields"):
            bullets.append(f"- **{heading}:** {' '.join(body.split())}")
            continue
        # An entry begins at the section's own indent, and its further lines are indented more.
        for entry in re.split(r"\n(?=\S)", textwrap.dedent(body).strip()):
            names, _, meaning = " ".join(entry.split()).partition(": ")
            code = ", ".join(f"`{name.strip('`')}`" for name in names.split(", "))
            bullets.append(f"- {'**Raises** ' if heading == 'Raises' else ''}{code}: {meaning}")
    return GOOGLE_SECTION.sub("", docstring + "\n").strip(), bullets


def list_parameters(function):
    """Return a function's parameters, without `self` and without annotations."""
    parameters = inspect.signature(function).parameters.values()
    return [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]


def format_call(function, name):
    return f"{name}{inspect.Signature(list_parameters(function))}"


def find_listed_base(cls):
    """Return the nearest base class that has its own entry on the page, or None."""
    return next((base for base in cls.__mro__[1:] if base in NAME_OF), None)


def list_members(cls):
    """Return by name the methods and properties to list for a class.

    Inherited members are included, except those of `Component` and of other listed classes.
    """
    base, internal = find_listed_base(cls), INTERNAL.get(cls.__name__, "").split()
    skipped = [*Component.__mro__, *(base.__mro__ if base else [])]
    owners = [c for c in cls.__mro__ if c.__module__.split(".")[0] in PACKAGES and c not in skipped]
    members = {}
    for owner in reversed(owners):
        for name, attribute in vars(owner).items():
            member = attribute.fast_path if isinstance(attribute, FastPathDescriptor) else attribute
            if name.startswith("_") or name in internal:
                continue
            if hasattr(base, name) and (not member.__doc__ or name not in list_members(base)):
                continue  # the base class's entry explains this override, or leaves it out
            if isinstance(member, property | cached_property) or inspect.isfunction(member):
                members[name] = member
    return members


def format_member(owner, name, member):
    """Return a member as one bullet, with its sections as bullets below it."""
    prose, bullets = convert_docstring(get_docstring(member, f"{owner}.{name}"))
    call = format_call(member, name) if inspect.isfunction(member) else name
    nested = [f"  {bullet}" for bullet in bullets]
    return "\n".join([f"- `{call}`: {' '.join(prose.split())}", *nested])


def format_entry(name, target):
    """Return the Markdown for one function or class."""
    prose, bullets = convert_docstring(get_docstring(target, name))
    if inspect.isfunction(target):
        paragraphs = [f"`{format_call(target, name)}`", prose, "\n".join(bullets)]
    else:
        if base := find_listed_base(target):
            anchor = NAME_OF[base].replace(".", "").lower()
            prose += f"\n\nIt also has the members of [`{NAME_OF[base]}`](#{anchor})."
        members = [
            format_member(name, *member_item) for member_item in list_members(target).items()
        ]
        paragraphs = [prose, "\n".join([*bullets, *members])]
    return "\n\n".join(filter(None, [f"### `{name}`", *paragraphs]))


def format_page():
    """Return the text of docs/api.md."""
    if missing := [name for name in coevo.__all__ if f"coevo.{name}" not in LISTED]:
        raise SystemExit(f"add {', '.join(missing)} to SECTIONS in docs/make_api.py")
    paragraphs = [
        "# API reference",
        "[`make_api.py`](make_api.py) makes this page from the docstrings. Array shapes are in "
        "brackets,\nand `batch` counts teams × episodes. [Extending](extending.md) has examples.",
    ]
    for heading, items in SECTIONS.items():
        paragraphs += [f"## {heading}", *(format_entry(*resolve_item(item)) for item in items)]
    return "\n\n".join(paragraphs) + "\n"


def list_undocumented_arguments():
    """Return a line for each listed function or method whose docstring omits an argument."""
    functions = {}
    for name, target in LISTED.items():
        if inspect.isclass(target):
            functions |= {f"{name}.{key}": member for key, member in list_members(target).items()}
        else:
            functions[name] = target
    lines = []
    for name, function in functions.items():
        if inspect.isfunction(function):
            words = re.findall(r"\w+", get_docstring(function, name))
            if unnamed := [p.name for p in list_parameters(function) if p.name not in words]:
                code = inspect.unwrap(function).__code__
                location = f"{function.__module__.replace('.', '/')}.py:{code.co_firstlineno}"
                lines.append(f"{location}: {name} never names {', '.join(unnamed)}")
    return lines


if __name__ == "__main__":
    PAGE.write_text(format_page(), encoding="utf-8")
    if offenders := list_undocumented_arguments():
        advice = (
            f"{PAGE.name} was written, but these docstrings omit arguments. "
            "Explain each argument, or add the member to INTERNAL in docs/make_api.py:"
        )
        raise SystemExit("\n".join([advice, *offenders]))
