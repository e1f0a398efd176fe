"""Loopback ports."""

from __future__ import annotations

import random
import socket

# Below the range that the kernel lends to outgoing connections, so that none takes it during a restart.
_RANGE = range(20_000, 32_000)


def free_port() -> int:
    return next(filter(is_free, random.SystemRandom().sample(_RANGE, len(_RANGE))))


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
