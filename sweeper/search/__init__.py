"""Decide which trials to run next, from a plan's cells and the results so far. Nothing here uses disk, clock or Ray."""
