"""Domains with finitely many cells: the Beach and the Gridworld."""
