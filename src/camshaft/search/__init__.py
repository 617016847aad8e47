"""Strategies that propose configurations and are told results, and the compilers that cost them."""
