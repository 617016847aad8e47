import pytest

from tests.needs import need_extra


@pytest.fixture(autouse=True)
def one_thread():
    """The graphs are tiny, and more threads only wait for each other."""
    need_extra("torch", "train")
    import torch

    torch.set_num_threads(1)
