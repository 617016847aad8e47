"""Heat and power: a board's thermal network, fitted from a log, and what it does to a plan."""
