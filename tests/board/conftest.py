import pytest

from tests.board.sshd import sshd


@pytest.fixture(scope="session")
def ssh(tmp_path_factory):
    with sshd(tmp_path_factory.mktemp("sshd")) as table:
        yield table
