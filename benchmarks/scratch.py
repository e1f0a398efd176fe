"""A throwaway site and home, for benchmarks that drive the real command."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from jointflow.home import Home
from tests.lab import Lab, clear_out


@contextmanager
def scratch_lab():
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    os.environ.update(DO_NOT_TRACK="1", AWS_EC2_METADATA_DISABLED="true")
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder, "site"), Home(Path(folder, "home")))
        try:
            yield lab
        finally:
            lab.end_commands()
            clear_out(lab.home)
