"""Where a model's work, traffic and time go, and what would help."""
