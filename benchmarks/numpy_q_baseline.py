"""DRiP in NumPy, vectorised across 30 trials and all agents, with the rules as table lookups."""

import numpy as np

TRIAL_COUNT = 30


def make_beach_reward_function(domain):
    section_rewards = domain.rules.reward_constants[0]
    section_count = domain.sections
    offsets = np.arange(TRIAL_COUNT)[:, None] * section_count
    gains = np.diff(section_rewards, prepend=0)

    def compute_rewards(cells):
        section_indices = cells + offsets
        occupancy = np.bincount(section_indices.ravel(), minlength=TRIAL_COUNT * section_count)
        G = section_rewards.take(occupancy).reshape(TRIAL_COUNT, -1).sum(axis=1)
        return G, gains.take(occupancy).take(section_indices)

    return compute_rewards


def make_gridworld_reward_function(domain):
    rng = np.random.default_rng(0)
    values = np.array([domain.sample_task_parameters(rng) for _ in range(TRIAL_COUNT)])[:, None]

    def compute_rewards(cells):
        observed = domain.rules.reward_constants.take(cells, axis=0) * values
        ranked = np.sort(observed, axis=1)
        return ranked[:, -1].sum(axis=1), np.maximum(observed - ranked[:, -2:-1], 0).sum(axis=2)

    return compute_rewards


def run_trials(setup, episode_count):
    """Run Q-learning in all trials at once, and return the performance [episode, trial]."""
    domain = setup.domain
    learner = setup.learner
    rules = domain.rules
    rng = np.random.default_rng(0)
    agent_count = len(domain.roster)
    cell_count, action_count = rules.transitions.shape
    shape = TRIAL_COUNT, agent_count
    if domain.scores_last_step:
        compute_rewards = make_beach_reward_function(domain)
    else:
        compute_rewards = make_gridworld_reward_function(domain)

    heuristic = next(iter(domain.heuristics.values()))().by_cell
    potential = np.broadcast_to(heuristic, (agent_count, cell_count)).ravel()
    potential_offsets = np.arange(agent_count) * cell_count
    table_offsets = np.arange(TRIAL_COUNT * agent_count).reshape(shape) * len(rules.features)
    row_count = TRIAL_COUNT * agent_count * len(rules.features)
    Q = np.full((action_count, row_count), learner.initial_q)  # actions first, for a fast max
    flat_Q = Q.ravel()
    alpha = learner.alpha
    epsilon = learner.epsilon
    performance = []

    def choose_actions(rows):
        values = Q.take(rows, axis=1)
        is_eligible = (values == values.max(axis=0)) | (rng.random(shape, np.float32) < epsilon)
        return (is_eligible + rng.random(values.shape, np.float32)).argmax(axis=0)

    for _ in range(episode_count):
        total = 0
        cells = np.broadcast_to(rules.start_cells, shape)
        rows = table_offsets + rules.tiles.take(cells)
        phi = potential.take(potential_offsets + cells)
        for _ in range(domain.steps):
            actions = choose_actions(rows)
            Q_indices = actions * row_count + rows
            next_cells = rules.transitions.take(cells * action_count + actions)
            if rules.failure_probability:
                has_failed = rng.random(shape) < rules.failure_probability
                next_cells = np.where(has_failed, cells, next_cells)
            cells = next_cells
            G, D = compute_rewards(cells)
            rows = table_offsets + rules.tiles.take(cells)
            next_phi = potential.take(potential_offsets + cells)
            target = D + learner.gamma * (next_phi + Q.take(rows, axis=1).max(axis=0)) - phi
            flat_Q[Q_indices] += alpha * (target - flat_Q.take(Q_indices))
            total = G if domain.scores_last_step else total + G
            phi = next_phi
            alpha *= learner.alpha_decay
            epsilon *= learner.epsilon_decay
        Q_indices = choose_actions(rows) * row_count + rows
        flat_Q[Q_indices] += alpha * (-phi - flat_Q.take(Q_indices))
        performance.append(total)
    return np.array(performance)
