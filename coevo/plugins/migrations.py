"""The current names of the modules, classes and functions that stored runs name by an old one.

A pickle names whatever the user's code refers to, and a config may name a built-in by its module.
Add a line to `MIGRATIONS` when a released module moves, or when a released class or function that
plug-ins may use is renamed. Validators and fast paths need no line: see `model_classes`.
"""

from coevo.core.package_digest import PACKAGES

# Keys and values are both `module`, or both `module:name`.
MIGRATIONS = {
    "coevo.arithmetic": "coevo.provenance.platform_fingerprint",
    "coevo.champions": "coevo.analysis",
    "coevo.champions.champion": "coevo.analysis.champion",
    "coevo.champions.crossplay": "coevo.analysis.crossplay",
    "coevo.champions.diagnosis": "coevo.analysis.diagnosis",
    "coevo.champions.filmed": "coevo.analysis.rendered_replay",
    "coevo.champions.freeze": "coevo.analysis.freeze",
    "coevo.champions.influence": "coevo.analysis.influence",
    "coevo.champions.occupancy": "coevo.analysis.occupancy",
    "coevo.champions.replay": "coevo.analysis.replay",
    "coevo.champions.scoring": "coevo.analysis.scoring",
    "coevo.champions.swaps": "coevo.analysis.swaps",
    "coevo.commands.saving": "coevo.commands.output_paths",
    "coevo.config.entries": "coevo.config.conditions",
    "coevo.config.former": "coevo.config.legacy_defaults",
    "coevo.config.layout": "coevo.config.expansion",
    "coevo.config.objects": "coevo.plugins.serialization",
    "coevo.config.parts": "coevo.config.components",
    "coevo.config.plugins": "coevo.plugins.loader",
    "coevo.config.user_modules": "coevo.plugins.importer",
    "coevo.conformance": "coevo.rollouts.conformance",
    "coevo.experiments.changed_code": "coevo.experiments.code_change",
    "coevo.experiments.origins": "coevo.experiments.warm_start",
    "coevo.experiments.running": "coevo.experiments.study_runner",
    "coevo.experiments.stand_ins": "coevo.experiments.policy_mapping",
    "coevo.experiments.stored_world": "coevo.experiments.stored_condition",
    "coevo.files": "coevo.core.files",
    "coevo.learners.ccea.lineups": "coevo.learners.ccea.team_formation",
    "coevo.learners.origin": "coevo.learners.warm_start",
    "coevo.learners.setup:stream": "coevo.learners.setup:make_rng",
    "coevo.learners.tested": "coevo.learners.generational",
    "coevo.learners.tested:TestedLearner": "coevo.learners.generational:GenerationalLearner",
    "coevo.memory": "coevo.core.memory",
    "coevo.optimisers.es:SeparableStrategy": "coevo.optimisers.es:SNES",
    "coevo.own_source": "coevo.core.package_digest",
    "coevo.plots": "coevo.rendering.plots",
    "coevo.plots.aggregates": "coevo.rendering.plots.aggregates",
    "coevo.plots.canvas": "coevo.rendering.plots.canvas",
    "coevo.plots.canvas:Look": "coevo.rendering.plots.canvas:FigureOptions",
    "coevo.plots.curves": "coevo.rendering.plots.curves",
    "coevo.plots.fitting": "coevo.rendering.plots.text_layout",
    "coevo.plots.heat_maps": "coevo.rendering.plots.heat_maps",
    "coevo.plots.legends": "coevo.rendering.plots.legends",
    "coevo.plots.logs": "coevo.rendering.plots.logs",
    "coevo.plots.scene": "coevo.rendering.plots.scene",
    "coevo.plots.series": "coevo.rendering.plots.series",
    "coevo.plots.stages": "coevo.rendering.plots.stages",
    "coevo.plots.style": "coevo.rendering.plots.style",
    "coevo.plots.sweeps": "coevo.rendering.plots.sweeps",
    "coevo.policies.by_kind:ByKind": "coevo.policies.by_kind:PerKindPolicy",
    "coevo.policies.mlp_kernel": "coevo.policies.kernels.mlp",
    "coevo.policies.table": "coevo.policies.q_table",
    "coevo.policies.torch_policy:GRU": "coevo.policies.gru:GRU",
    "coevo.policies.torch_policy:GatedNetwork": "coevo.policies.torch_policy:GRUNetwork",
    "coevo.policies.torch_policy:TorchFamily": "coevo.policies.torch_policy:BaseTorchPolicy",
    "coevo.probes": "coevo.provenance.regression_check",
    "coevo.records": "coevo.core.records",
    "coevo.records:Measure": "coevo.core.records:MetricSpec",
    "coevo.report": "coevo.rendering.report",
    "coevo.results.comparison": "coevo.reports.comparison",
    "coevo.results.playing": "coevo.reports.results",
    "coevo.results.plotting": "coevo.reports.results",
    "coevo.results.results": "coevo.reports.results",
    "coevo.results.rows": "coevo.reports.results",
    "coevo.results.writing": "coevo.reports.output_files",
    "coevo.rollouts": "coevo.rollouts.runner",
    "coevo.storage.curve_columns": "coevo.formats.curve_columns",
    "coevo.storage.curve_files": "coevo.formats.curve_files",
    "coevo.storage.folder": "coevo.storage.run_directory",
    "coevo.storage.joining": "coevo.storage.manifest_merge",
    "coevo.storage.marl_eval": "coevo.formats.marl_eval",
    "coevo.storage.outcomes": "coevo.results.condition_results",
    "coevo.storage.sheets": "coevo.formats.csv_reader",
    "coevo.storage.trajectories": "coevo.formats.trajectories",
    "coevo.tables.aggregates": "coevo.results.aggregates",
    "coevo.tables.comparison_display": "coevo.rendering.tables.comparison",
    "coevo.tables.comparisons": "coevo.results.significance",
    "coevo.tables.export": "coevo.rendering.tables.export",
    "coevo.tables.statistics": "coevo.results.statistics",
    "coevo.tables.summary": "coevo.results.summary",
    "coevo.tables.summary_display": "coevo.rendering.tables.summary",
    "coevo.tables.tidy": "coevo.results.tidy",
    "coevo.tables.typeset": "coevo.rendering.tables.text_table",
    "coevo.traces": "coevo.provenance.traces",
    "domains.core.errors:nearest_choice": "domains.core.errors:suggest_choice",
    "domains.core.errors:require_known": "domains.core.errors:check_choices",
    "domains.core.part": "domains.core.component",
    "domains.core.part:Part": "domains.core.component:Component",
    "domains.core.part:Reference": "domains.core.component:FunctionReference",
    "domains.core.plain_forms": "domains.core.reference_digests",
    "domains.outside": "domains.external",
    "domains.outside.chance": "domains.external.rng_state",
    "domains.outside.domain": "domains.external.domain",
    "domains.outside.domain:OutsideDomain": "domains.external.domain:ExternalDomain",
    "domains.outside.gymnasium_world": "domains.external.gymnasium_domain",
    "domains.outside.jaxmarl_world": "domains.external.jaxmarl_domain",
    "domains.outside.one_by_one": "domains.external.sequential",
    "domains.outside.one_by_one:OneByOneDomain": (
        "domains.external.sequential_domain:SequentialDomain"
    ),
    "domains.external.sequential:SequentialDomain": (
        "domains.external.sequential_domain:SequentialDomain"
    ),
    "domains.outside.player": "domains.external.episode_runner",
    "domains.outside.records": "domains.external.records",
    "domains.outside.rehearsal": "domains.external.equivalence_check",
    "domains.outside.replays": "domains.external.replays",
    "domains.outside.simulator": "domains.external.simulator",
    "domains.outside.spaces": "domains.external.spaces",
    "domains.outside.standard": "domains.external.known_environments",
    "domains.outside.vmas_batch": "domains.external.vmas_batch",
    "domains.outside.vmas_chance": "domains.external.vmas_rng_state",
    "domains.outside.vmas_state": "domains.external.vmas_state",
    "domains.outside.vmas_world": "domains.external.vmas_domain",
    "domains.outside.zoo": "domains.external.pettingzoo_domain",
    "domains.outside.zoo_export": "domains.external.pettingzoo_export",
    "domains.rover.behaviours:Neighbours": "domains.rover.behaviours:BehaviourInput",
    "domains.rover.chance": "domains.rover.randomization",
    "domains.rover.kernels.rows": "domains.rover.kernels.counterfactual_table",
    "domains.rover.motions:Movers": "domains.rover.motions:MotionInput",
    "domains.rover.plain": "domains.rover.reference",
    "domains.rover.sensors:Optics": "domains.rover.sensors:SensorParameters",
    "domains.rover.sensors:Seen": "domains.rover.sensors:SensorInput",
    "domains.rover.worths": "domains.rover.poi_rewards",
    "fitness.causal": "fitness.influence.causal",
    "fitness.causal_measure": "fitness.influence.causal_measure",
    "fitness.counterfactual_actions": "fitness.influence.counterfactual_actions",
    "fitness.dependence": "fitness.models.dependence",
    "fitness.heuristics": "fitness.influence.heuristics",
    "fitness.narrowing": "fitness.influence.narrowing",
    "fitness.observation_model": "fitness.models.observation_model",
    "fitness.protocol:CreditPart": "fitness.protocol:CreditComponent",
    "fitness.reward_model": "fitness.models.reward_model",
    "fitness.rollout:NotRecorded": "fitness.rollout:NotRecordedError",
    "fitness.sets": "fitness.influence.sets",
    "fitness.stepping_stones": "fitness.d_plus_plus",
    "fitness.transitions": "fitness.models.transitions",
}

# A subclass's stored digest covers the names of the fast paths that it inherits, so a renamed one
# is still hashed under its old name.
HASHED_NAMES = {"run_native_rollout": "play_natively"}


def is_project_module(module_name: str | None) -> bool:
    """Return whether `module_name` is in one of coevo's own packages."""
    return str(module_name).partition(".")[0] in PACKAGES


def migrate_name(module_name: str, qualified_name: str = "") -> tuple[str, str]:
    """Return the current module and qualified name. Names that have not changed are returned as is.

    The members of a renamed class follow it, as do the contents of a moved module.
    """
    name, dot, member = qualified_name.partition(".")
    if reference := MIGRATIONS.get(f"{module_name}:{name}"):
        module_name, _, name = reference.partition(":")
        return module_name, name + dot + member
    return MIGRATIONS.get(module_name, module_name), qualified_name


# Fast paths that were added after format 8, by the name of a base class that has them. A subclass
# can get a copy of their general form, which must not change the digest of its stored definition.
_UNHASHED_FAST_PATHS = {
    "Domain": {
        "compute_running_local_rewards",
        "record_noisy_rollout",
        "rescore_prefixes",
        "rescore_states",
        "run_branchable_rollout",
    },
    "TabularDomain": {"step_rewards"},
    "Fitness": {"compute_step_credit"},
    "GRU": {"fold_inputs", "get_compiled_actor"},
    "Potential": {"check", "compute_potentials"},
}


def is_unhashed_fast_path(definition: object, name: str, value: object) -> bool:
    """Return whether a class's attribute `name` is an inherited copy that digests leave out."""
    bases = getattr(definition, "__mro__", ())[1:]
    is_listed = any(name in _UNHASHED_FAST_PATHS.get(base.__name__, ()) for base in bases)
    return is_listed and any(vars(base).get(name) is value for base in bases)
