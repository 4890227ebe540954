"""Environments and their rewards. This package imports neither `fitness` nor `coevo`."""
