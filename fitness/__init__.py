"""Credit assignment: computing each agent's fitness from a batch of episodes.

This package depends on no concrete domain.
"""
