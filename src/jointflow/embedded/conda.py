"""Programs from conda-forge, installed once for each user."""

from __future__ import annotations

import asyncio
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import platformdirs
from filelock import FileLock

from jointflow.errors import JointflowError

TIMEOUT_S = 300


class NotInstalled(JointflowError):
    """A package can't be had: there is no network, say, or no build for this platform."""


def installed(spec: str) -> Path:
    """The `bin` folder of an environment that holds `spec`, such as `garage==2.2.0`."""
    prefix = platformdirs.user_cache_path("jointflow") / "programs" / re.sub(r"[^\w.]+", "-", spec)
    done = prefix / ".installed"
    try:
        if not done.exists():
            prefix.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{prefix}.lock"):
                if not done.exists():
                    shutil.rmtree(prefix, ignore_errors=True)
                    with ThreadPoolExecutor(1) as thread:  # the caller's may have an event loop running
                        thread.submit(
                            asyncio.run, asyncio.wait_for(_install(spec, prefix), TIMEOUT_S)
                        ).result()
                    done.touch()
    except Exception as error:  # rattler's errors have no base class of their own
        cause = str(error).strip().partition("\n")[0] or "it took too long"
        raise NotInstalled(f"Can't install {spec} from conda-forge: {cause}") from error
    return prefix / "bin"


async def _install(spec: str, prefix: Path) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)
