"""The commands. Each imports what it needs when it runs, so that `--help` and `fit` start quickly."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

cli = typer.Typer(help="Fit statistical models over HTTP.", no_args_is_help=True, pretty_exceptions_enable=False)
keys = typer.Typer(help="API keys. These commands use the database in the settings.", no_args_is_help=True)
cli.add_typer(keys, name="keys")
_CORES = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 8)


@cli.command()
def serve(
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free port.")] = 8000,
    workers: Annotated[int, typer.Option(min=0, help="Jobs run at once. 0 runs the API alone.")] = _CORES,
) -> None:
    """Run the API and its workers."""
    from app.cli.serve import run_service
    from app.settings import read_settings

    run_service(read_settings(), host, port, workers)


@cli.command()
def worker(workers: Annotated[int, typer.Option(min=1, help="Jobs run at once.")] = _CORES) -> None:
    """Run workers alone, against the database and broker in the settings."""
    from app.cli.worker_process import worker_command

    command = worker_command(workers)
    os.execv(command[0], command)  # noqa: S606


@cli.command()
def fit(
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="The table.")],
    formula: Annotated[str | None, typer.Argument(help="Like 'y ~ x + s(z)'.")] = None,
    family: str | None = None,
    model: Annotated[Path | None, typer.Option(exists=True, dir_okay=False, help="A model as JSON.")] = None,
    subset: Annotated[str | None, typer.Option(help="Like 'age >= 18'.")] = None,
    options: Annotated[str | None, typer.Option(help='How to read the file, like {"date_order": "dmy"}.')] = None,
    url: Annotated[
        str | None, typer.Option(envvar="FITWRIGHT_URL", help="A service elsewhere. Its key is FITWRIGHT_KEY.")
    ] = None,
) -> None:
    """Upload a table, fit a model and print its summary. Starts a temporary service if none is running."""
    from app.cli.fit import read_model, run_fit

    if (formula is None) == (model is None) or (model and family):
        raise typer.BadParameter("Give a formula, with --family if you like, or else --model.")
    regression = {"kind": "regression", "formula": formula, **({"family": family} if family else {})}
    run_fit(file, read_model(model) if model else regression, subset, options, url)


@keys.command("create")
def create_key(
    project: str = "default",
    scope: Literal["read", "write", "admin"] = "write",
    name: Annotated[str | None, typer.Option(help="Who or what it is for.")] = None,
) -> None:
    """Print a new key. It cannot be shown again."""
    from app.cli import administration

    administration.create_key(project, scope, name)


@keys.command("list")
def list_keys(project: str | None = None) -> None:
    """Each key's id, project, scope, date and name."""
    from app.cli import administration

    administration.list_keys(project)


@keys.command("revoke")
def revoke_key(key_id: str) -> None:
    """The key stops working at once."""
    from app.cli import administration

    administration.revoke_key(key_id)


@cli.command()
def backup(archive: Annotated[Path, typer.Argument(dir_okay=False, help="A new zip file.")]) -> None:
    """Write the database and the stored files to one archive. The service may go on running."""
    from app.cli import administration

    administration.back_up(archive)


@cli.command()
def restore(archive: Annotated[Path, typer.Argument(exists=True, dir_okay=False)]) -> None:
    """Load a backup into the database and storage in the settings, which must be empty."""
    from app.cli import administration

    administration.restore(archive)
