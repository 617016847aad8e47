"""A plan as a C executive: its models, its tables, its project, and its run on this host."""
