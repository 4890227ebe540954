"""Optimisers, each of which evolves the genomes of one subpopulation."""
