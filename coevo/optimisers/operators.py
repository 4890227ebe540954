"""Looks up and checks DEAP's operators by name, and runs them on the trial's own random numbers."""

import inspect
import math
import random
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from deap import base, tools

from coevo.core.modules import import_private_copy
from domains.core.errors import InputError, check_choices
from domains.kernels.compiled import kernel

SELECTIONS = (
    "selTournament",
    "selBest",
    "selWorst",
    "selRandom",
    "selRoulette",
    "selStochasticUniversalSampling",
    "selDoubleTournament",
)
MULTI_OBJECTIVE_SELECTIONS = (
    "selLexicase",
    "selEpsilonLexicase",
    "selAutomaticEpsilonLexicase",
    "selNSGA2",
    "selSPEA2",
)
# These return each individual at most once, so selecting a whole population would favour no one.
TRUNCATION_SELECTIONS = ("selBest", "selWorst")
PROPORTIONAL_SELECTIONS = ("selRoulette", "selStochasticUniversalSampling")
CROSSOVERS = (
    "cxOnePoint",
    "cxTwoPoint",
    "cxUniform",
    "cxBlend",
    "cxSimulatedBinary",
    "cxSimulatedBinaryBounded",
)
MUTATIONS = ("mutGaussian", "mutPolynomialBounded", "mutShuffleIndexes", "mutInversion")


class IsolatedDeap:
    """DEAP's operators, made to draw from `self.random` instead of Python's global generator.

    They come from a second import of DEAP's modules, so no other code can change their RNG state.
    """

    def __init__(self) -> None:
        self.random = random.Random(0)
        self._individuals: list[Individual] = []
        self.modules = {
            kind: self._import_module(kind) for kind in ("selection", "crossover", "mutation")
        }

    def _import_module(self, kind: str) -> Any:
        module = import_private_copy(f"deap.tools.{kind}")
        module.random = self.random
        return module

    def get_individuals(self, fitness: np.ndarray) -> list[Individual]:
        """Return individuals with this fitness [member]. The next call reuses the same objects."""
        if len(self._individuals) != len(fitness):
            self._individuals = list(map(Individual, range(len(fitness))))
        for individual, score in zip(self._individuals, fitness.tolist(), strict=True):
            individual.score = score
        return self._individuals

    def get_operator(self, kind: str, name: str) -> Callable[..., Any]:
        """Return DEAP's operator `name`. `kind` is "selection", "crossover" or "mutation"."""
        return getattr(self.modules[kind], name)


_thread_local = threading.local()


def get_isolated_deap() -> IsolatedDeap:
    """Return this thread's `IsolatedDeap`, which is created on first use."""
    if not hasattr(_thread_local, "deap"):
        _thread_local.deap = IsolatedDeap()
    return _thread_local.deap


def check_operator(key: str, name: str, arguments: dict[str, Any], gene_count: int) -> None:
    """Raise InputError unless DEAP's operator `name` works with `arguments`.

    `key` is "selection", "crossover" or "mutation", and `gene_count` is the maximum genome size.
    """
    if name in MULTI_OBJECTIVE_SELECTIONS:
        raise InputError(
            f"learner.{key}: {name} needs several objectives, but a fitness is a single number"
        )
    choices = {
        "selection": SELECTIONS,
        "crossover": CROSSOVERS,
        "mutation": ("gaussian", *MUTATIONS),
    }
    check_choices(f"learner.{key}", [name], choices[key], "such DEAP operator as")
    operand_count = 1 if key == "mutation" else 2
    parameters = list(inspect.signature(getattr(tools, name)).parameters.values())[operand_count:]
    is_required = {
        parameter.name: parameter.default is parameter.empty
        for parameter in parameters
        if parameter.name != "fit_attr"
    }
    check_choices(f"learner.{key}_args", arguments, list(is_required), f"argument of {name} called")
    required = [argument for argument in is_required if is_required[argument]]
    if missing := [argument for argument in required if argument not in arguments]:
        raise InputError(f"learner.{key}_args: {name} needs {', '.join(missing)}")
    for argument, value in arguments.items():
        if isinstance(value, list) and len(value) < gene_count:
            raise InputError(
                f"learner.{key}_args.{argument} has {len(value)} values, and a genome has up to "
                f"{gene_count} genes; give one per gene, or a single number"
            )
    try:
        low, up = get_bounds(arguments, gene_count)
        if (low >= up).any():
            raise ValueError(
                f"`low` = {arguments.get('low')} must be below `up` = {arguments.get('up')}"
            )
        genome, other_genome = (
            np.linspace(-1, 1, 2 * gene_count).reshape(2, -1).clip(low, up).tolist()
        )
        test_operands: dict[str, list[Any]] = {
            "selection": [[Individual(index, score=1.0) for index in range(4)], 2],
            "crossover": [genome, other_genome]
            if gene_count > 1
            else [genome * 2, other_genome * 2],
            "mutation": [genome],
        }
        # Set the probability per gene to 1, so that this test call changes every gene.
        test_arguments = (
            arguments | {"indpb": 1.0 + 0 * arguments["indpb"]}
            if "indpb" in arguments
            else arguments
        )
        get_isolated_deap().get_operator(key, name)(*test_operands[key], **test_arguments)
    except Exception as error:
        raise InputError(f"learner.{key}_args: {name} with {arguments} raised {error!r}") from None


def get_bounds(arguments: dict[str, Any], gene_count: int) -> np.ndarray:
    """Return the `low` and `up` in an operator's `arguments`, as [low or up, gene].

    DEAP's bounded operators fail on genes outside these bounds. A missing bound is infinite.
    """
    bounds = arguments.get("low", -np.inf), arguments.get("up", np.inf)
    return np.array([np.resize(bound, gene_count) for bound in bounds], float)


class MaximisedFitness(base.Fitness):
    """A DEAP fitness with a single objective, which is maximised."""

    weights = (1.0,)


class Individual:
    """A member's index and fitness, for DEAP's selections. Its genome stays in the shared array."""

    __slots__ = ("index", "score")

    def __init__(self, index: int, score: float = 0.0) -> None:
        self.index, self.score = index, score  # a float compares faster than DEAP's Fitness

    @property
    def fitness(self) -> MaximisedFitness:
        """The score in the form that DEAP's operators read."""
        return MaximisedFitness((self.score,))

    def __len__(self) -> int:
        return 1  # DEAP only compares lengths, and a subpopulation's genomes are equally long


def select_by_tournament(
    fitness: np.ndarray, winner_count: int, tournament_size: int, rng: np.random.Generator
) -> np.ndarray:
    """Vectorise DEAP's selTournament over subpopulations, given `fitness` [subpopulation, member].

    Returns the winners' indices [subpopulation, winner].
    """
    subpopulation_count, population_size = fitness.shape
    aspirants = (
        rng.random((subpopulation_count, winner_count, tournament_size)) * population_size
    ).astype(np.intp)
    scores = fitness[np.arange(subpopulation_count)[:, None, None], aspirants]
    tournament_starts = np.arange(0, aspirants.size, tournament_size).reshape(
        subpopulation_count, winner_count
    )
    return aspirants.take(tournament_starts + scores.argmax(axis=2))


def mutate_gaussian(
    genomes: np.ndarray,
    first_member_index: int,
    genome_sizes: np.ndarray,
    rate: float,
    std: float,
    rng: np.random.Generator,
) -> None:
    """Vectorise DEAP's mutGaussian over `genomes` [subpopulation, member, gene], in place.

    Each gene mutates with probability `rate`, by noise with a standard deviation of `std`. Members
    before `first_member_index`, and the padding beyond `genome_sizes` [subpopulation], are skipped.
    """
    if rate == 0:
        return
    expected_count = rate * int(genome_sizes.sum()) * (genomes.shape[1] - first_member_index)
    # The probability of more mutations than this is under 10^-14.
    sample_count = int(expected_count + 8 * expected_count**0.5 + 16)
    gaps = rng.standard_exponential(sample_count, np.float32)
    noise = rng.standard_normal(sample_count, np.float32)
    mean_gap = -1 / math.log1p(-rate) if rate < 1 else 0.0
    _add_noise(genomes, first_member_index, genome_sizes, gaps, mean_gap, noise, std)


@kernel
def _add_noise(
    genomes: np.ndarray,
    first_member_index: int,
    genome_sizes: np.ndarray,
    gaps: np.ndarray,
    mean_gap: float,
    noise: np.ndarray,
    std: float,
) -> None:
    """Add noise to the mutated genes, jumping between them by geometrically distributed gaps."""
    sample_index = 0
    gene = int(min(gaps[0] * mean_gap, 1e15))
    for subpopulation, size in enumerate(genome_sizes):
        for member in range(first_member_index, genomes.shape[1]):
            while gene < size and sample_index < len(gaps) - 1:
                genomes[subpopulation, member, gene] += std * noise[sample_index]
                sample_index += 1
                gene += 1 + int(min(gaps[sample_index] * mean_gap, 1e15))
            gene -= size
