"""The commands, gathered; and errors, printed without a traceback."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from jointflow.cli import history, init, inventory, simulate
from jointflow.cli.output import print_error
from jointflow.errors import JointflowError

app = typer.Typer(
    help="Run a lab's nightly training tasks on its shared GPUs and NPUs.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # rich help doubles the time that --help takes
    context_settings={"help_option_names": ["-h", "--help"]},
)

app.command()(init.init)
app.command()(inventory.inventory)
app.command()(simulate.simulate)
app.add_typer(history.app, name="history")


def main() -> None:
    try:
        app(prog_name="jointflow")
    except JointflowError as error:
        print_error(error, as_json="--json" in sys.argv)
        sys.exit(error.exit_code)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"jointflow {version('jointflow')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass
