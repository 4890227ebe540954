"""A custom optimiser: the cross-entropy method."""

import numpy as np

import coevo


class CrossEntropy(coevo.Optimiser):
    share: float = 0.25  # the next Gaussian is fitted to this top fraction of the members

    def start(self, genomes):
        return {"mean": genomes[0], "width": np.full_like(genomes[0], 0.3)}

    def ask(self, state, population, rng):
        return rng.normal(state["mean"], state["width"], (population, len(state["mean"])))

    def tell(self, state, genomes, fitness, rng):
        fittest = genomes[fitness >= np.quantile(fitness, 1 - self.share)]
        return {"mean": fittest.mean(axis=0), "width": fittest.std(axis=0) + 0.02}


if __name__ == "__main__":
    settings = {"learner.optimiser": CrossEntropy, "learner.generations": 30, "trials": 2}
    print(coevo.train("poi-capture", settings, only="dynamic"))
