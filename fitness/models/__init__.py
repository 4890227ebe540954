"""Models that a fitness learns during training."""
