"""Detecting whether changed code or another platform gives different results."""
