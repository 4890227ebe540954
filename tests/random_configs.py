"""Random rover configs, to compare kernels with their references or check invariants."""

import numpy as np


def make_random_config(seed):
    """Return the config of a small, crowded domain with random basic rover settings."""
    rng = np.random.default_rng(seed)

    def choose(*options):
        return options[rng.integers(len(options))]

    def make_spawn():
        return choose({"at": [6, 6]}, {"ring": [6, 6], "radius": 2}, {"box": [[3, 3], [9, 9]]})

    def make_agent(name):
        return {
            "count": choose(1, 2, 3),
            "spawn": make_spawn(),
            "senses": [*rng.permutation(["rover", "drone", "poi"])[: choose(1, 2, 3)].tolist()],
            "sensor_radius": choose(3.3, 100),
            "captures": name == "rover" or choose(False, False, True),
            "sectors": choose(4, 4, 4, 1, 2, 3, 8),
            "falloff": choose("inverse", "inverse-square", "linear"),
            "aggregate": choose("sum", "mean"),
            "speed": choose(1, 0.4),
            "bounds": choose([[0, 0], [12, 12]], [[2, 3], [9, 20]]),
        }

    def make_poi():
        return {
            "kind": "poi",
            "count": choose(1, 2),
            "spawn": make_spawn(),
            "value": choose(1, 2.5),
            "capture_radius": choose(1.7, 4.1),
            "coupling": choose(1, 1, 2, 3),
            "vanishes": choose(False, True),
        }

    domain = {
        "size": [12, 12],
        "steps": choose(1, 6, 9),
        "copies": choose(1, 2),
        "copy_offset": choose([0, 0], [5, -3], [100, 0]),
        "score": choose("best", "best", "final"),
        "min_distance": choose(1, 0.3),
        "agents": {"rover": make_agent("rover"), "drone": make_agent("drone")},
        "pois": {"near": make_poi(), "far": make_poi()},
    }
    if min(poi["coupling"] for poi in domain["pois"].values()) > domain["agents"]["rover"]["count"]:
        domain["pois"]["far"]["coupling"] = 1  # or no POI could score
    return {"domain": domain, "policy": {"hidden": choose([], [5], [4, 3])}}


def make_variant_config(seed):
    """Return a `make_random_config` result with random variants, such as motions and noise."""
    config = make_random_config(seed)
    rng = np.random.default_rng([seed, 1])
    domain = config["domain"]
    rover, drone = domain["agents"].values()
    drone["count"] = 2

    def randomise_settings(table, **choices):
        for key, options in choices.items():
            if rng.random() < 0.5:
                table[key] = options[rng.integers(len(options))]

    randomise_settings(
        domain, score=["sum"], copies=[[2, 1], [1, 2]], shared_sensing=[True], empty=[-1]
    )
    randomise_settings(domain, sensor_noise=[0.1], action_noise=[0.3])
    for agent in rover, drone:
        randomise_settings(
            agent, aggregate=["max"], falloff=["exponential"], empty=[0, 2], needs=["drone"]
        )
        randomise_settings(
            agent,
            motion=["heading", "heading", "pick"],
            sensor=["ranges", "sectors"],
            captures=[True],
        )
        agent |= {"follows": "drone"} if agent.get("motion") == "pick" else {}
        if agent.get("motion") == "heading":
            randomise_settings(agent, heading=[[0, 360], 30], max_turn=[40])
        for key in ("sectors", "falloff", "aggregate") * (agent.get("sensor") == "ranges"):
            del agent[key]
    if "motion" not in rover and {"rover", "drone"} & {*rover["senses"]}:
        randomise_settings(rover, behaviour=["follow"])
    for poi in domain["pois"].values():
        randomise_settings(
            poi,
            worth=["mean-distance", "inverse-square", "binary", compute_sine_poi_reward],
            value=[[1, 4]],
            drift=[0.5],
        )
        by_kind = [{"rover": 1, "drone": 1}, {"rover": 2, "drone": 1}, {"drone": 2}]
        randomise_settings(poi, coupling=by_kind if drone["captures"] else [{"rover": 1}])
    domain["pois"]["far"]["coupling"] = (
        1 if rover["count"] == 1 else domain["pois"]["far"]["coupling"]
    )
    for agent in rover, drone:
        randomise_settings(
            agent, sensor_radius=[{kind: rng.uniform(1, 6) for kind in agent["senses"][:2]}]
        )
        if agent.get("sensor") != "ranges":
            randomise_settings(agent, sensor_gain=[0.5, {agent["senses"][-1]: 3}])
    return config


def compute_sine_poi_reward(value, distances):
    """Return a reward that peaks at some distance from the POI, and is negative close to it."""
    return value * np.sin(distances.mean(axis=0) - 1.5)
