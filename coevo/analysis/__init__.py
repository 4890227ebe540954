"""Evaluation and analysis of trained teams and recorded trajectories."""
