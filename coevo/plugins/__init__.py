"""Loading, hashing and serializing the user's code."""
