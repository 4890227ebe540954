"""The domain interface, trajectories, counterfactuals and the base class of components."""
