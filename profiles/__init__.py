"""The shipped test profiles and platforms."""
