"""How the command behaves towards a shell and a terminal."""

import os
import pty
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

PROGRAM = str(Path(sys.executable).with_name("jointflow"))
COLOURLESS = ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE")


def jointflow(*arguments, stderr=subprocess.PIPE, **variables):
    inherited = {name: value for name, value in os.environ.items() if name not in COLOURLESS}
    variables = inherited | {"TERM": "xterm"} | variables
    return subprocess.run(
        [PROGRAM, *arguments], env=variables, stdout=subprocess.PIPE, stderr=stderr, text=True
    )


def test_version():
    assert jointflow("--version").stdout == f"jointflow {version('jointflow')}\n"


@pytest.mark.parametrize(("typed", "offered"), [("si", ["simulate"]), ("plan --inv", ["--inventory"])])
def test_bash_completes_commands_and_options(typed, offered):
    words = {"COMP_WORDS": f"jointflow {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert jointflow(_JOINTFLOW_COMPLETE="complete_bash", **words).stdout.split() == offered


@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_an_error_is_red_on_a_terminal_unless_no_color_is_set(variables, coloured):
    ours, theirs = pty.openpty()
    jointflow("inventory", "absent.yaml", stderr=theirs, **variables)
    os.close(theirs)
    screen = os.read(ours, 9999)
    os.close(ours)
    assert b"no such file" in screen and (b"\x1b[31m" in screen) == coloured


def test_output_that_is_no_terminal_has_no_escape_codes():
    done = jointflow("inventory", "absent.yaml")
    assert done.returncode == 2 and "no such file" in done.stderr and "\x1b" not in done.stderr
