"""Measures the share of the upper bound that a scripted policy reaches in `classic` and `coupled`.

Each policy reads the true state, so its share is a lower bound on what a team can attain.
"""

from itertools import combinations, pairwise, permutations

import numpy as np

import coevo
from domains.rover.motions import compute_approach_action

EPISODE_COUNT = 256


def make_classic_policy(domain, first_state):
    """Return a policy in which each rover in turn targets the point that adds the most to G."""
    targets = first_state.agents.copy()
    episodes = np.arange(EPISODE_COUNT)
    max_turn = domain.layout.agent_sets[0].max_turn

    def compute_actions(state):
        pois = state.pois[:, :2]
        first, second = np.triu_indices(len(pois))
        candidates = (pois[first] + pois[second]) / 2  # the POIs, and the midpoint of each pair

        def compute_poi_rewards(points):
            """Return [point, poi, batch] for `points` [point, xy, batch]."""
            distances = np.linalg.norm(points[:, None] - pois, axis=2)
            return state.pois[:, 2] / np.maximum(distances, domain.min_distance) ** 2

        candidate_rewards = compute_poi_rewards(candidates)
        for rover, position in enumerate(state.agents):
            teammate_rewards = compute_poi_rewards(np.delete(targets, rover, axis=0)).max(axis=0)
            gains = np.maximum(candidate_rewards - teammate_rewards, 0).sum(axis=1)
            travel_steps = np.linalg.norm(candidates - position, axis=1) / domain.speed
            best = (gains * (domain.steps - state.t - travel_steps)).argmax(axis=0)
            targets[rover] = candidates[best, :, episodes].T
        dx, dy = (targets - state.agents).swapaxes(0, 1)
        bearing = (np.arctan2(dy, dx) - state.headings + np.pi) % (2 * np.pi) - np.pi
        turn = bearing.clip(-max_turn, max_turn)
        stride = (np.hypot(dx, dy) * np.cos(bearing - turn)).clip(0, domain.speed)
        return np.stack([2 * stride / domain.speed - 1, turn / max_turn], axis=1)

    return compute_actions


def plan_routes(rovers, pois):
    """Split six rovers [rover, xy] into two groups of three that visit all `pois` [poi, xy] in the
    fewest steps. Return each group with its list of POI indices."""
    rover_steps = abs(rovers[:, None] - pois).max(axis=2).tolist()
    poi_steps = abs(pois[:, None] - pois).max(axis=2).tolist()

    def count_steps(group, route):
        arrival = max(rover_steps[rover][route[0]] for rover in group)
        return arrival + sum(poi_steps[a][b] for a, b in pairwise(route))

    plans = [
        [(list(group), list(order[:split])), ([*set(range(6)) - {*group}], list(order[split:]))]
        for group in combinations(range(6), 3)
        for order in permutations(range(len(pois)))
        for split in (1, 2)
    ]
    return min(plans, key=lambda plan: max(count_steps(*assignment) for assignment in plan))


def make_coupled_policy(domain, first_state):
    """Return a policy in which two groups of three rovers follow their planned routes."""
    pois = first_state.pois[:, :2]
    plans = [plan_routes(first_state.agents[..., i], pois[..., i]) for i in range(EPISODE_COUNT)]

    def compute_actions(state):
        targets = np.empty_like(state.agents)
        for episode, plan in enumerate(plans):
            for group, route in plan:
                offsets = state.agents[group, :, episode] - pois[route[0], :, episode]
                if len(route) > 1 and np.linalg.norm(offsets, axis=1).max() <= domain.min_distance:
                    route.pop(0)
                targets[group, :, episode] = pois[route[0], :, episode]
        return compute_approach_action(targets - state.agents, domain.speed)

    return compute_actions


def measure_shares(domain, make_policy):
    """Return G over the upper bound, for each episode."""
    states = [domain.reset(domain.spawn(np.random.default_rng(0), EPISODE_COUNT))]
    compute_actions = make_policy(domain, states[0])
    for _ in range(domain.steps):
        states.append(domain.step(states[-1], compute_actions(states[-1])))
    trajectory = coevo.Trajectory(domain, states, EPISODE_COUNT)
    return domain.rescore(trajectory, trajectory.make_counterfactuals(0))[0] / domain.upper_bound


if __name__ == "__main__":
    for preset, rover_count, make_policy in [
        ("classic", 8, make_classic_policy),
        ("coupled", 6, make_coupled_policy),
    ]:
        domain = coevo.build(preset, {"domain.agents.rover.count": rover_count}, only="G").domain
        shares = measure_shares(domain, make_policy)
        sem = shares.std(ddof=1) / np.sqrt(EPISODE_COUNT)
        print(f"{preset}, {rover_count} rovers: {shares.mean():.3f} ± {sem:.3f} of the upper bound")
