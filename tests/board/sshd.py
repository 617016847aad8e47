"""A real sshd on loopback, with keys and a configuration of its own."""

import os
import pwd
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from tests.needs import need

SSHD = "/usr/sbin/sshd"
CONFIG = """
ListenAddress 127.0.0.1:{port}
HostKey "{folder}/host"
AuthorizedKeysFile "{folder}/key.pub"
PidFile none
StrictModes no
UsePAM no
KexAlgorithms curve25519-sha256
SetEnv "HOME={folder}"
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


@contextmanager
def sshd(folder):
    """Gives the [ssh] table that logs in there as whoever runs the tests."""
    need(Path(SSHD).exists() and shutil.which("ssh"), "needs openssh-server")
    port, root = free_port(), os.geteuid() == 0
    for name in ("host", "key"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / name], check=True)
    if root:  # its unprivileged child lives there, and only Debian's service makes it
        Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)
    (folder / "sshd_config").write_text(CONFIG.format(port=port, folder=folder))
    (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(f'UserKnownHostsFile "{folder}/known"\nIdentityAgent none\n')
    log = folder / "log"
    with subprocess.Popen([SSHD, "-D", "-f", folder / "sshd_config", "-E", log]) as server:
        try:
            while not (log.exists() and "Server listening" in log.read_text()):
                assert server.poll() is None, log.read_text()
                time.sleep(0.02)
            yield {
                "host": "127.0.0.1",
                "port": port,
                "user": pwd.getpwuid(os.geteuid()).pw_name,
                "identity": folder / "key",
                "config": folder / "config",
            }
        finally:
            server.terminate()
