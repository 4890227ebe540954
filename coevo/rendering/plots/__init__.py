"""Drawing figures with matplotlib: curves, sweeps, training logs, maps and heat maps."""
