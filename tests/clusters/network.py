"""A network with only loopback, so that nothing a cluster runs can reach beyond this machine."""

import ctypes
import os
import socket
import subprocess
from contextlib import contextmanager, suppress

import psutil
import pytest

_NEW_NETWORK = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


def require(condition, what):
    """Skip where it can't run, but never in CI."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


@contextmanager
def loopback_only():
    """Move this thread there for the block, and with it every thread and process that it starts."""
    require(os.geteuid() == 0, "root, for a network namespace")
    outside = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    try:
        require(_libc.unshare(_NEW_NETWORK) == 0, "the right to make a network namespace")
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        # With no address but 127.0.0.1, the resolver finds none for Slurm.
        subprocess.run(["ip", "address", "add", "127.0.0.2/8", "dev", "lo"], check=True)
        assert_cut_off()
        yield
    finally:
        _libc.setns(outside, _NEW_NETWORK)
        os.close(outside)


def assert_cut_off():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]


def kill_tree(pid, spare=()):
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                if process.pid not in spare:
                    process.kill()
