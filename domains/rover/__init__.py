"""The rover domain of Gonzalez, Iyer and Tumer, "Influence Based Reward Shaping Without A
Heuristic", section 4."""
