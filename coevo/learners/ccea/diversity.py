"""Measures how much the members of a subpopulation differ."""

import numpy as np

from domains.kernels.compiled import kernel


def compute_diversity(genomes: np.ndarray, genome_sizes: np.ndarray) -> np.ndarray:
    """Return each subpopulation's diversity, which is 0 if its members are identical.

    Diversity is the root mean square, over genes, of each gene's standard deviation among the
    members. `genomes` is [subpopulation, member, gene], and only the first `genome_sizes`
    [subpopulation] genes count.
    """
    out = np.empty(len(genome_sizes))
    sums, square_sums = np.empty((2, genomes.shape[2]), np.float32)
    _fill_diversity(np.ascontiguousarray(genomes), genome_sizes, sums, square_sums, out)
    return out


@kernel
def _fill_diversity(
    genomes: np.ndarray,
    genome_sizes: np.ndarray,
    sums: np.ndarray,
    square_sums: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the diversities to `out` in one pass. NumPy's several passes would take 3% of a
    generation's time."""
    for subpopulation_index, genome_size in enumerate(genome_sizes):
        members = genomes[subpopulation_index]
        first_member = genomes[subpopulation_index, 0]
        variance = 0.0
        for gene in range(genome_size):
            sums[gene] = square_sums[gene] = 0
        for member_index in range(len(members)):  # iterating over `members` would not be vectorised
            member = members[member_index]
            for gene in range(genome_size):
                offset = member[gene] - first_member[gene]  # so that clones give exactly 0
                sums[gene] += offset
                square_sums[gene] += offset * offset
        for gene in range(genome_size):
            variance += square_sums[gene] / len(members) - (sums[gene] / len(members)) ** 2
        out[subpopulation_index] = np.sqrt(max(variance, 0) / genome_size)
