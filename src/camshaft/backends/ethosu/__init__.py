"""Arm's Ethos-U55, U65 and U85, through the Vela compiler."""

from camshaft.backends.ethosu.backend import EthosU

__all__ = ["EthosU"]
