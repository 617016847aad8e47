"""The search for the fastest build, with the target's own compiler as the judge."""
