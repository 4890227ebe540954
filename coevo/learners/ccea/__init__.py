"""Cooperative coevolution: each agent has a subpopulation, whose members are evaluated in teams."""
