"""Camshaft: a compiler for neural networks on automotive NPUs."""

import os

# ONNX Runtime reads this once, when it is first imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
