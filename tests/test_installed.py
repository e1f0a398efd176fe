"""The product as users install it: away from the checkout, and not as root."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
UV = str(Path(sys.executable).with_name("uv"))
SYSTEM_PYTHON = shutil.which("python3", path="/usr/bin")  # one that any user may run


@pytest.mark.acceptance
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_the_demo_runs_and_the_flows_import(source, installer):
    with tempfile.TemporaryDirectory() as scratch:
        folder, user = Path(scratch), "nobody" if os.geteuid() == 0 else None
        python, package = folder / "venv/bin/python", f"jointflow @ git+file://{ROOT}"

        def run(*command, **options):
            return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, **options).stdout

        base = SYSTEM_PYTHON if user else sys.executable
        run(UV, "venv", "--native-tls", "--seed", "--python", base, "venv")
        if source == "wheel":
            run("git", "clone", "--quiet", ROOT, "clone")
            run(UV, "build", "--native-tls", "--wheel", "--python", python, "--out-dir", ".", "clone")
            (package,) = folder.glob("*.whl")
        with_uv = [UV, "pip", "install", "--native-tls", "--compile-bytecode", "--python", python]
        run(*(with_uv if installer == "uv" else [python, "-m", "pip", "install"]), "--quiet", package)
        if user:
            shutil.chown(folder, user)
        variables = {
            name: value for name, value in os.environ.items() if not name.startswith(("JOINTFLOW", "XDG"))
        }
        as_user = {"user": user, "env": variables | {"HOME": scratch, "PATH": "/usr/bin:/bin"}}
        run(python, "-c", "from jointflow.flows import train_batch, nightly_analysis", **as_user)
        demo = json.loads(run(folder / "venv/bin/jointflow", "demo", "--json", **as_user))
        assert Path(demo["report_html"]).is_relative_to(folder) and Path(demo["report_html"]).exists()
    assert all(task["output_uri"].startswith("s3://") for task in demo["tasks"])
    assert [task["state"] for task in demo["tasks"]] == ["completed"] * 10
