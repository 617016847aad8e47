"""Ranges, rounding, precision and sparsity. It obeys a target's rules, and knows no vendor."""
