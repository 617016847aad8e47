"""Several models on one ECU: deadlines, heat and power."""
