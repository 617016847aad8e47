"""Ways to run a graph: in float, by the reference interpreter, or as generated C."""
