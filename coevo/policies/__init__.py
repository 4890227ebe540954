"""Policies, which map a genome and an observation to an action."""
