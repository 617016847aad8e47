"""Structured pruning of a float graph: what can go, in which order, and refitting the rest."""
