"""Turning TOML files and options into validated conditions."""
