"""Compare common baselines: D++, leniency, a hall of fame, and DEAP's operators."""

import coevo

LEARNERS = {
    "several teams": {"teams_per_individual": 3},
    "lenient": {"teams_per_individual": 3, "team_fitness": "best"},
    "hall of fame": {"hall_of_fame": True},
    "elite teams": {"elite_teams": 4},
    "parameter sharing": {"shared_genomes": True},
    "DEAP operators": {
        "selection": "selRoulette",
        "crossover": "cxBlend",
        "crossover_args": {"alpha": 0.3},
        "mutation": "mutPolynomialBounded",
        "mutation_args": {"eta": 20, "low": -4, "up": 4, "indpb": 0.1},
    },
}

if __name__ == "__main__":
    conditions = {
        name: {"learner": learner, "fitness": {"type": "D"}} for name, learner in LEARNERS.items()
    }
    config = {"extends": "coupled", "conditions": conditions}
    print(coevo.train(config, {"trials": 2, "learner.generations": 20}))
