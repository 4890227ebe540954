"""Run directories: the manifest, checkpoints, merging, trust and migrations."""
