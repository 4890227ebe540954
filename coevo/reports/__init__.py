"""The reports on whole runs: `Results` and `Comparison`."""
