"""`python -m jointflow.attempt ID` runs the attempt whose spec the local executor has laid in the home."""

import sys

from jointflow.attempt.folder import AttemptFolder
from jointflow.attempt.run import run_attempt
from jointflow.attempt.spec import AttemptSpec
from jointflow.home import Home

if __name__ == "__main__":
    home = Home.current()
    folder = AttemptFolder.of(home, sys.argv[1])
    spec = AttemptSpec.from_json(folder.spec.read_bytes())
    folder.spec.unlink()  # it may hold secrets
    run_attempt(spec, folder, home)
