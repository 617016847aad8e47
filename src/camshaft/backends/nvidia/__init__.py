"""NVIDIA's DLA and GPU, through TensorRT."""

from camshaft.backends.nvidia.backend import Nvidia

__all__ = ["Nvidia"]
