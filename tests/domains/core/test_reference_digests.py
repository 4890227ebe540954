"""An edit to a reference implementation takes effect, even where a fast path replaces it."""

import inspect
import shutil
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name
from types import CodeType

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coevo
from coevo.config.sections import _get_cached_setup
from coevo.core.package_digest import PACKAGES
from coevo.policies.gru import GRU
from coevo.policies.mlp import MLP
from domains.core.reference_digests import REFERENCE_DIGESTS, is_reference_modified
from domains.core.source_digest import compute_source_digest
from domains.rover import behaviours, motions, poi_rewards, reference, sensors
from domains.tabular import beach
from fitness.d_plus_plus import DPlusPlus
from fitness.indirect import IndirectDifference
from fitness.indirect_plus import IndirectPlus
from fitness.influence.counterfactual_outputs import simulate_outputs
from fitness.influence.sets import Dynamic, Static
from fitness.modelled import ModelledDifference
from fitness.rewards import Reward
from fitness.shapley import Shapley
from tests.support import ROOT, build_setup, compute_reference_G, run_rollout

LAST_TEN_STATES_EDIT = (
    "SCORE_REDUCTIONS[settings.score](rewards)",
    "SCORE_REDUCTIONS[settings.score](rewards[-10:])",
)


def import_decorated_modules():
    """Import every module that uses the decorator, and return the number of uses."""
    decorator_count = 0
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        if count := path.read_text().count("@reference_implementation("):
            resolve_name(".".join(path.relative_to(ROOT).with_suffix("").parts))
            decorator_count += count
    return decorator_count


def test_no_reference_digest_is_stale():
    import_decorated_modules()
    stale = [
        f'{name}: @reference_implementation("{digest}")'
        for name, stored_digest in sorted(REFERENCE_DIGESTS.items())
        if (digest := compute_source_digest(resolve_name(name))) != stored_digest
    ]
    assert not stale, (
        "A reference implementation, or something that it calls, has changed, so its fast paths "
        "are disabled. Update them to match (docs/equations.md lists them), and then use these "
        "decorators:\n" + "\n".join(stale)
    )


def test_no_decorator_has_been_removed():
    assert import_decorated_modules() == len(REFERENCE_DIGESTS) == 23


def iter_nested_code(code):
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from iter_nested_code(constant)


def clear_caches():
    is_reference_modified.cache_clear()
    _get_cached_setup.cache_clear()


@pytest.fixture
def edit(monkeypatch, uncached_checks):
    """Return a function that edits a copy of a function's file, and patches in the edited code."""

    def apply_edit(function, old, new):
        source = Path(function.__code__.co_filename).read_text()
        definition = inspect.getsource(function)
        assert source.count(definition) == definition.count(old) == 1
        copy = Path(f"{function.__name__}.py").resolve()
        copy.write_text(source.replace(definition, definition.replace(old, new)))
        codes = iter_nested_code(compile(copy.read_text(), copy, "exec"))
        code = next(code for code in codes if code.co_qualname == function.__qualname__)
        monkeypatch.setattr(function, "__code__", code)
        clear_caches()

    return apply_edit


def get_last_return_value(function):
    """Return the source of the expression in the `return` statement that ends `function`."""
    return inspect.getsource(function).rpartition(" return ")[2]


def build_rover_setup(agent=None, poi=None, **other_agents):
    """Return the setup of a domain with two rovers, which start within range of a POI."""
    rover = {"count": 2, "spawn": {"box": [[20, 20], [24, 24]]}, "senses": ["rover", "poi"]}
    pois = {"poi": {"spawn": {"at": [25, 25]}, "capture_radius": 30} | (poi or {})}
    agents = {"rover": rover | (agent or {})} | other_agents
    return build_setup({"domain": {"agents": agents, "pois": pois, "steps": 14}})


def compute_first_fitness(only="dynamic", **settings):
    return coevo.start("poi-capture", settings, only=only).step().fitness


def test_an_edited_copy_of_the_source_runs_as_edited():
    for package in PACKAGES:
        shutil.copytree(ROOT / package, package)
    edits = {
        "domains/rover/reference.py": LAST_TEN_STATES_EDIT,
        "domains/rover/motions.py": ("def holonomic", "# Only a comment.\ndef holonomic"),
    }
    for file, (old, new) in edits.items():
        Path(file).write_text(Path(file).read_text().replace(old, new))
    script = """
import numpy as np, coevo
domain = coevo.RoverDomain(
    agents={"rover": {"spawn": {"at": [10, 10]}}},
    pois={"poi": {"spawn": {"at": [10, 10]}, "capture_radius": 30}},
    steps=13,
)
path = np.column_stack([np.arange(10, 24), np.full(14, 10)])
trajectory = domain.build_trajectory({"rover_0": path})
print(domain.rescore(trajectory, trajectory.make_counterfactuals(0))[0, 0], domain.upper_bound)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    # The rover moves away from the POI, and is at a distance of 4 when the last ten states begin.
    assert process.stdout.split() == ["0.25", "None"], process.stderr
    assert "RoverDomain.team_reward, or something that it calls, has been edited" in process.stderr
    assert process.stderr.count("has been edited") == 1


@pytest.mark.parametrize(
    ("function", "old", "new", "poi"),
    [
        (reference.compute_poi_scores, *LAST_TEN_STATES_EDIT, {}),
        (reference.compute_poi_scores, *LAST_TEN_STATES_EDIT, {"coupling": 2}),
        (poi_rewards.product, "distances.prod(axis=0)", "(1 + distances).prod(axis=0)", {}),
        (
            poi_rewards.mean_distance,
            "/ distances.mean",
            "* distances.mean",
            {"worth": "mean-distance"},
        ),
        (poi_rewards.inverse_square, "distances**2", "distances**3", {"worth": "inverse-square"}),
        (poi_rewards.binary, "return value\n", "return 2 * value\n", {"worth": "binary"}),
        (poi_rewards.select_nearest_scorers, "count > 0, distance", "count > 0, 2 * distance", {}),
        (
            poi_rewards._insert_distance,
            "np.minimum(row, distance)",
            "np.minimum(row, distance + 1)",
            {},
        ),
    ],
)
def test_an_edit_to_scoring_takes_effect(edit, function, old, new, poi):
    before = run_rollout(build_rover_setup(poi=poi)).G
    edit(function, old, new)
    rollout = run_rollout(build_rover_setup(poi=poi))
    assert abs(rollout.G - before).max() > 0.01
    assert_allclose(rollout.G, compute_reference_G(rollout, [[1, 1]]))
    assert_allclose(rollout.G_without(0), compute_reference_G(rollout, [[0, 1]]))
    assert rollout.domain.upper_bound is None


def test_an_edited_G_disables_the_hints_about_scorers_copies_and_unreachable_pois(edit):
    edit(
        reference.compute_poi_scores,
        "    return scores\n",
        "    return scores + presence[0, 1] ** 2\n",
    )
    assert_allclose(compute_first_fitness("D")[1], 1, atol=1e-6)  # The drone captures nothing.
    assert_allclose(compute_first_fitness("D", **{"fitness.type": "D++"})[1], 2**2 - 1, atol=1e-6)
    build_rover_setup(poi={"spawn": {"at": [50, 50]}, "capture_radius": 1}).domain.check_trainable()


@pytest.mark.parametrize(
    ("function", "old", "new", "agent"),
    [
        (motions.holonomic, "agents.speed * actions", "0 * actions", {}),
        (motions.heading, "+ step_length *", "+ 0 *", {"motion": "heading"}),
        (motions.pick, "speed * compute", "speed * 0 * compute", {"motion": "pick"}),
        (motions.compute_approach_action, "asarray(offset /", "asarray(0 /", {"motion": "pick"}),
    ],
)
def test_an_edit_to_a_motion_takes_effect(edit, function, old, new, agent):
    if agent.get("motion") == "pick":
        agent = agent | {"follows": "rover"}
    assert (
        np.ptp(run_rollout(build_rover_setup(agent), keep_actions=False).positions, axis=0).max()
        > 1
    )
    edit(function, old, new)
    assert not np.ptp(
        run_rollout(build_rover_setup(agent), keep_actions=False).positions, axis=0
    ).any()


@pytest.fixture
def uncached_checks():
    clear_caches()
    yield
    clear_caches()


@pytest.mark.usefixtures("uncached_checks")
def test_replacing_a_built_in_function_in_its_table_takes_effect(monkeypatch):
    monkeypatch.setitem(motions.MOTIONS, "holonomic", lambda agents, actions: agents.position)
    positions = run_rollout(build_rover_setup(), keep_actions=False).positions
    assert not np.ptp(positions, axis=0).any()


@pytest.mark.usefixtures("uncached_checks")
def test_a_function_without_its_decorator_counts_as_edited(monkeypatch):
    monkeypatch.delitem(REFERENCE_DIGESTS, "domains.tabular.beach:compute_section_reward")
    assert beach.Beach().upper_bound is None


def test_an_edited_motion_can_link_agents_that_do_not_sense_each_other(edit):
    assert not build_rover_setup({"senses": ["poi"]}).domain.reach.any()
    edit(motions.holonomic, "speed * actions", "speed * actions[::-1]")
    domain = build_rover_setup({"senses": ["poi"]}).domain
    assert domain.reach.tolist() == [[False, True], [True, False]]
    assert domain.parties.tolist() == [0, 0]


def test_a_frozen_agent_stands_still_after_an_edit_lets_it_reverse(edit):
    assert build_rover_setup({"motion": "heading"}).domain.null_actions.tolist() == [[-1, 0]] * 2
    edit(motions.heading, "/ 2 * (actions[:, :1] + 1)", "* actions[:, :1]")
    moved = np.ptp(
        run_rollout(build_rover_setup({"motion": "heading"}), frozen=[0]).positions, axis=0
    )
    assert moved.any(axis=(1, 2)).tolist() == [False, True]


@pytest.mark.parametrize(
    ("function", "old", "new", "sensor", "reading_count"),
    [
        (sensors.sectors, "stack(readings,", "stack(readings[:3],", "sectors", 6),
        (sensors.compute_sector_indices, "dx >= 0, 0, 1", "dx >= 0, 1, 0", "sectors", 8),
        (sensors.ranges, "seen.distance / seen.optics.radius", "seen.distance", "ranges", 2),
    ],
)
def test_an_edit_to_a_sensor_takes_effect(edit, function, old, new, sensor, reading_count):
    before = run_rollout(build_rover_setup({"sensor": sensor})).positions
    edit(function, old, new)
    stepped = run_rollout(build_rover_setup({"sensor": sensor}), record_observations=True)
    native = run_rollout(build_rover_setup({"sensor": sensor}))
    assert stepped.domain.observation_width == reading_count
    assert_allclose(stepped.observations[-1], stepped.domain.observe(stepped.trajectory.states[-1]))
    assert_array_equal(native.positions, stepped.positions)
    assert abs(native.positions - before).max() > 0.1


def test_an_edit_to_the_counterfactual_outputs_takes_effect(edit):
    rollout = run_rollout(build_rover_setup())
    assert rollout.policies.branch_responder
    assert rollout.compute_influence().any()
    edit(simulate_outputs, "start, joint_actions)", "start, rollout.actions[start:t])")
    assert not rollout.compute_influence().any()


def test_edits_to_following_and_vanishing_take_effect(edit):
    def run_episode():
        follower = {"spawn": {"at": [9, 9]}, "senses": ["rover"], "behaviour": "follow"}
        rollout = run_rollout(build_rover_setup(poi={"vanishes": True}, follower=follower))
        has_moved = np.ptp(rollout.positions[:, 2], axis=0).any()
        return has_moved, rollout.trajectory.states[-1].pois[0, 2].any()

    assert run_episode() == (True, False)
    edit(behaviours.follow, "return compute", "return 0 * compute")
    assert run_episode() == (False, False)
    edit(
        poi_rewards.select_nearest_scorers, "concatenate(nearest)", "concatenate(nearest) + np.inf"
    )
    assert run_episode() == (False, True)


@pytest.mark.parametrize(("name", "policy"), [("mlp", MLP), ("gru", GRU)])
def test_an_edit_to_the_network_takes_effect_and_is_not_exported_as_the_built_in(
    edit, name, policy
):
    overrides = {"policy.type": name, "domain.steps": 14}
    before = run_rollout(build_setup("coupled", overrides, "G")).actions[0]
    result = get_last_return_value(policy.act)
    edit(policy.act, f"return {result}", f"return ({result})[0] / 2, memory\n")
    setup = build_setup("coupled", overrides, "G")
    assert_allclose(run_rollout(setup).actions[0], before / 2, atol=1e-4)
    assert_array_equal(
        run_rollout(setup).positions, run_rollout(setup, record_observations=True).positions
    )
    assert not setup.policy.supports_library("torch")
    with pytest.raises(coevo.InputError, match="to_torch"):
        setup.policy.to_torch(setup.domain.roster[0], np.zeros(999))


@pytest.mark.parametrize(
    ("rule", "new_strengths"),
    [
        (Dynamic, "strengths < 0"),
        # This edit selects no agent if it receives strengths, but would if it received a mask.
        (Static, "strengths == 1"),
    ],
)
def test_an_edit_to_a_set_rule_takes_effect(edit, rule, new_strengths):
    D = compute_first_fitness("D")
    settings = {"fitness.sets": rule.__name__.lower()}
    assert not np.array_equal(compute_first_fitness("causal", **settings), D)
    edit(rule.members, "-> np.ndarray:\n", f"-> np.ndarray:\n        strengths = {new_strengths}\n")
    assert_array_equal(compute_first_fitness("causal", **settings), D)


@pytest.mark.parametrize(
    ("fitness", "name"),
    [(Reward, "D"), (IndirectDifference, "D_IND"), (Shapley, "Shapley"), (DPlusPlus, "D++")],
)
def test_an_edited_credit_may_read_actions(edit, fitness, name):
    before = compute_first_fitness("G", **{"fitness.type": name})
    result = get_last_return_value(fitness.credit)
    edit(fitness.credit, f"return {result}", f"return ({result}) + len(rollout.actions)\n")
    assert_allclose(compute_first_fitness("G", **{"fitness.type": name}), before + 50)


@pytest.mark.parametrize(
    ("fitness", "name"),
    [
        (Reward, "D"),
        (IndirectDifference, "D_IND"),
        (IndirectPlus, "D_IND+"),
        (ModelledDifference, "D_MODEL"),
    ],
)
def test_an_edited_credit_arrives_whole_at_the_last_step(edit, fitness, name):
    result = get_last_return_value(fitness.credit)
    edit(fitness.credit, f"return {result}", f"return ({result}) + 1\n")
    setup = build_setup("poi-capture", {"fitness.type": name}, "G")
    rollout = run_rollout(setup)
    credit = setup.fitness.compute_step_rewards(rollout, gamma=1)
    assert_array_equal(credit[-1], setup.fitness.credit(rollout))
    assert not credit[:-1].any()


def test_q_learning_rejects_an_edit_that_it_would_not_call(edit):
    edit(Reward.credit, " return ", " return 2 * ")
    with pytest.raises(coevo.InputError, match=r"would ignore your `Reward\.credit`"):
        coevo.build("beach", only="G")


def test_an_edited_beach_reports_no_optimum_or_upper_bound(edit):
    edit(beach.compute_section_reward, "occupancy * np.exp(-occupancy / capacity)", "occupancy")
    trial = coevo.start("beach", {"domain.agents": 30}, only="G")
    assert_allclose(trial.step(2), 30)
    assert (trial.setup.domain.upper_bound, trial.setup.domain.optimum) == (None, None)
