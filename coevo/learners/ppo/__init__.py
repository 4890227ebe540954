"""Proximal policy optimisation, as MAPPO or IPPO."""
