"""The rollout loop, and the checks that a domain follows its protocol."""
