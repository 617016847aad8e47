"""A plan, executed on this host: a thread for each engine."""
