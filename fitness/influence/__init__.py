"""Influence heuristics, the causal measure, and the set rules."""
