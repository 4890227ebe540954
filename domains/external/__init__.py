"""Adapters for external environments: PettingZoo, Gymnasium, VMAS and JaxMARL."""
