"""Writes the parts of `rewarm_client` that are not in git."""
