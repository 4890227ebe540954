"""Checks which known environments work, by running three small generations under G and under D.

It also prints whether each environment is batched, and how long its equivalence check takes at full
length.

Pass words, such as `vmas` or `SMAX`, to run only the environments whose settings contain them. The
environments need their extras, and lbforaging, rware, pygame and Box2D.
"""

import sys
import time
import warnings
from functools import partial
from pkgutil import resolve_name

import coevo

VMAS_SCENARIOS = """balance ball_passage ball_trajectory buzz_wire discovery dispersion dropout
flocking football give_way joint_passage joint_passage_size multi_give_way navigation passage
reverse_transport road_traffic sampling transport wheel wind_flocking simple_reference
simple_speaker_listener simple_spread"""
MPE_ENVS = """simple_v3 simple_spread_v3 simple_speaker_listener_v4 simple_reference_v3
simple_tag_v3 simple_world_comm_v3 simple_crypto_v3 simple_push_v3 simple_adversary_v3
simple_facmac_v1"""
PETTINGZOO_ENVS = "sisl.pursuit_v6 sisl.multiwalker_v10 butterfly.knights_archers_zombies_v11"
DOMAINS = [
    *({"type": "vmas", "scenario": name} for name in VMAS_SCENARIOS.split()),
    *({"type": "jaxmarl", "env": f"MPE_{name}"} for name in MPE_ENVS.split()),
    {"type": "jaxmarl", "env": "overcooked", "args": {"layout": "cramped_room"}},
    *({"type": "jaxmarl", "env": name} for name in ("overcooked_v2", "hanabi", "coin_game")),
    {"type": "jaxmarl", "env": "HeuristicEnemySMAX", "args": {"scenario": "3m"}},
    *(
        {"type": "pettingzoo", "env": f"pettingzoo.{name}:parallel_env"}
        for name in PETTINGZOO_ENVS.split()
    ),
    {"type": "gymnasium", "env": "lbforaging:Foraging-8x8-2p-1f-v3"},
    {"type": "gymnasium", "env": "rware:rware-tiny-2ag-v2"},
]
# Few seeds and one batch size, since some environments reset slowly and JAX compiles per size.
LEARNER = {"population": 4, "episodes": 1, "generations": 3, "test_episodes": 4}


def describe_equivalence_check(domain_table):
    """Describe the result and the time of an environment's equivalence check.

    JaxMARL's built-in environments are checked here too, although a run skips their check.
    """
    settings = dict(domain_table)
    domain_type = settings.pop("type")
    if domain_type == "jaxmarl":
        make_env = resolve_name("domains.external.jaxmarl_domain:_make_builtin_env")
        settings["env"] = partial(make_env, settings["env"])
    elif domain_type == "pettingzoo":
        settings["env"] = resolve_name(settings["env"])
    domain = resolve_name(coevo.Domain.builtins[domain_type])(**settings)
    start_time = time.perf_counter()
    reason = domain.adapter_selection.rejection_reason
    mode = "batched" if domain.is_batched else "sequential"
    return f"{mode} {reason[:60]!r}, checked in {time.perf_counter() - start_time:.1f} s"


def describe_training(domain_table, fitness):
    """Describe G after three generations under `fitness`, or the error that was raised."""
    config = {
        "domain": domain_table | {"steps": 10},
        "learner": LEARNER,
        "fitness": {"type": fitness},
    }
    try:
        trial = coevo.start(config, {"policy.scaling": "none"})
        generations = [trial.step() for _ in range(3)]
        return f"{fitness} ends at {generations[-1].G:.3g}"
    except Exception as error:
        return f"{fitness}: {type(error).__name__}: {error}"[:300]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    filters = sys.argv[1:]
    for domain_table in DOMAINS:
        if filters and not any(word in str(domain_table) for word in filters):
            continue
        start_time = time.perf_counter()
        descriptions = [describe_equivalence_check(domain_table)]
        descriptions += [describe_training(domain_table, fitness) for fitness in ("G", "D")]
        name = domain_table.get("env") or domain_table["scenario"]
        seconds = time.perf_counter() - start_time
        print(f"{name}: {', '.join(descriptions)} ({seconds:.0f} s)", flush=True)
