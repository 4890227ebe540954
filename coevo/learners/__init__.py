"""Learners: what one trial does."""
