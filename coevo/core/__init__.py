"""Utilities that every layer uses: atomic files, memory limits, records and the package digest."""
