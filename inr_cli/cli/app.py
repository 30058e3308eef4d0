"""The `inrfit` command. Commands import torch only when they run, so `--help` answers at once."""

import io
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from inr_cli import process
from inr_cli.cli import (
    batch,
    compare,
    ct,
    dataset,
    export,
    fit,
    inverse,
    linearizer,
    pde,
    tools,
    vn,
)
from inr_cli.errors import InrError, explain
from inr_cli.version import __version__

_CLOSED_PIPE = 141  # as a shell reports SIGPIPE


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Any error, in the usage or later, gives its line of JSON too."""
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except (typer.Exit, typer.Abort):
            raise
        except BrokenPipeError:  # the reader has left, as `head` does
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(_CLOSED_PIPE) from None
        except Exception as error:
            if as_json:
                from inr_cli.cli.display import print_failure

                usage = getattr(error, "format_message", None)
                task, path = getattr(error, "run", (ctx.invoked_subcommand, None))
                print_failure(task, path, usage() if usage else explain(error))
            raise


app = typer.Typer(
    no_args_is_help=True,
    cls=_Commands,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_FROM_VALUES = (fit.image, fit.audio, fit.volume, fit.points, fit.shape)
for command in (*_FROM_VALUES, ct.ct, pde.pde, inverse.inverse):
    app.command(rich_help_panel="Fit")(command)
app.add_typer(linearizer.app, name="linearizer", rich_help_panel="Fit")
app.add_typer(vn.app, name="vn", rich_help_panel="Fit")
for many in (compare.compare, batch.batch, dataset.dataset):
    app.command(rich_help_panel="Fit many")(many)
for tool in (tools.render, export.export, tools.info, tools.metrics, tools.presets, tools.doctor):
    app.command(rich_help_panel="Use")(tool)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"inrfit {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
    debug: Annotated[bool, typer.Option("--debug", help="Show a traceback on error.")] = False,
) -> None:
    """Fit neural fields to pictures, sound, volumes, points, shapes, CT and PDEs."""


def main(arguments: list[str] | None = None) -> None:
    process.tune()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file name need not fit the locale
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        app([word for word in arguments if word != "--debug"], prog_name="inrfit")
    except Exception as error:
        if "--debug" in arguments:
            raise
        from inr_cli.cli.display import tell

        tell(f"Error: {explain(error)}", "red")
        sys.exit(error.exit_code if isinstance(error, InrError) else 1)
