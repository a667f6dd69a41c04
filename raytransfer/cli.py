"""The `raytransfer` command. Commands import what they need, so that help is instant."""

import gc
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

import raytransfer
from raytransfer.errors import InputError, TrialsFailedError

app = typer.Typer(
    help=raytransfer.__doc__,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

ConfigFile = Annotated[Path, typer.Argument(help="An experiment's YAML file.", metavar="CONFIG")]
Overrides = Annotated[
    list[str] | None, typer.Argument(help="Such as loss.cycle=10.", metavar="[KEY=VALUE]...")
]
Address = Annotated[str | None, typer.Option(help="A Ray cluster: host:port, or auto.")]
SavedRun = Annotated[str, typer.Argument(help="A run's folder, or a bundled source.")]
AllowCode = Annotated[
    bool,
    typer.Option("--allow-code", help="Call the functions that the run names. Trust it first."),
]


@app.command()
def run(
    config: ConfigFile,
    out: Annotated[str, typer.Option(help="A folder or S3 URI. The same command on it resumes.")],
    overrides: Overrides = None,
    address: Address = None,
) -> None:
    """Run an experiment, then print its scores and the path of its report."""
    try:
        finished = raytransfer.run(config, overrides or (), out=out, address=address)
    except KeyboardInterrupt:
        print("Stopped. To resume, run the same command again.", file=sys.stderr)
        raise typer.Exit(130) from None
    except TrialsFailedError:
        _print_results(raytransfer.load_run(out))
        raise
    _print_results(finished)


def _print_results(finished: raytransfer.Run) -> None:
    from raytransfer.analysis.findings import score_table, verdict
    from raytransfer.analysis.overview import Overview
    from raytransfer.analysis.report import write_report

    overview = Overview([finished])
    page = write_report(overview, finished.default_report_folder())
    print("\n".join(["", *overview.answer(), *verdict(finished.summary), *overview.exceptions()]))
    columns = score_table(finished.summary)
    if columns["Policy"]:
        print(f"\n{', then '.join(list(columns)[1:])} [95% interval]")
        padded = [[cell.ljust(max(map(len, each))) for cell in each] for each in columns.values()]
        for row in zip(*padded, strict=True):
            print("  " + "  ".join(row).rstrip())
    print(f"\nReport: {page}")


@app.command()
def check(
    config: ConfigFile,
    overrides: Overrides = None,
    out: Annotated[str | None, typer.Option(help="Also check this folder or S3 URI.")] = None,
    address: Address = None,
) -> None:
    """Validate an experiment, and list its trials and resources. Starts no Ray."""
    print(
        "\n".join(raytransfer.check(config, overrides or (), out=out, address=address).describe())
    )


@app.command()
def rank(
    library: Annotated[
        list[str],
        typer.Argument(
            help="Sweeps of sources, source runs or bundled names.", metavar="LIBRARY..."
        ),
    ],
    target: Annotated[
        str, typer.Argument(help="An id, or '{env: ID, variants: [...]}' as in a config.")
    ],
    steps: Annotated[int, typer.Option(help="The most target steps.")] = 10_000,
    seed: Annotated[int, typer.Option(help="Of everything random.")] = 0,
    top: Annotated[int, typer.Option(min=1, help="Rows to print.")] = 10,
    out: Annotated[str | None, typer.Option(help="A new CSV file or S3 URI for all rows.")] = None,
    allow_code: AllowCode = False,
) -> None:
    """Rank sources by how well they fit a target, the best first. Starts no Ray."""
    from raytransfer.config.yaml_text import parse_yaml
    from raytransfer.runs.storage import place, write_atomically
    from raytransfer.runs.tables import to_csv

    if out and place(out).exists():
        raise InputError(f"{out} exists; choose a new file")
    task = parse_yaml(target, "the target") if target.lstrip().startswith("{") else target
    table = raytransfer.rank(library, task, steps, seed, allow_code=allow_code)
    shown = table.head(top).drop(columns="env").dropna(axis=1, how="all")
    print(shown.to_string(index=False, na_rep="", float_format="{:.3g}".format))
    if out:
        write_atomically(place(out), to_csv(table))


@app.command()
def evaluate(
    run: SavedRun,
    episodes: Annotated[int | None, typer.Option(help="By default, the run's own number.")] = None,
    seed: Annotated[int, typer.Option(help="Picks the starts; none was used by the run.")] = 0,
    gif: Annotated[Path | None, typer.Option(help="Record an episode to this file.")] = None,
    allow_code: AllowCode = False,
) -> None:
    """Replay a saved policy on fresh seeds. Starts no Ray."""
    saved = raytransfer.load_run(run, allow_code=allow_code)
    print(f"Mean return [95% interval]: {saved.evaluate(episodes, seed, gif)}")
    if gif:
        print(f"Recording: {gif}")


@app.command()
def export(
    run: SavedRun,
    file: Annotated[str, typer.Argument(help="Its name ends in .onnx or .pt2.")],
    allow_code: AllowCode = False,
) -> None:
    """Write a saved policy, with its preprocessing, to run without raytransfer. Starts no Ray."""
    print(f"Exported: {raytransfer.load_run(run, allow_code=allow_code).export(file)}")


@app.command()
def report(
    runs: Annotated[list[str], typer.Argument(help="Run folders.", metavar="RUN...")],
    out: Annotated[str | None, typer.Option(help="By default, report in the first run.")] = None,
) -> None:
    """Write figures, tables and one HTML page. Starts no Ray."""
    print(f"Report: {raytransfer.report(runs, out)}")


@app.command("list")
def list_parts() -> None:
    """List the bundled sources, variants, methods and generators."""
    from raytransfer.catalogue import LISTED
    from raytransfer.runs.bundled import bundled_sources

    print("Sources")
    for name, path in bundled_sources().items():
        env = json.loads((path / "run.json").read_bytes())["config"]["source"]["env"]
        score = json.loads((path / "summary.json").read_bytes())["score"]
        print(f"  {name:<17}DQN on {env}, scoring {score:+.1f}.")
    for title, table in LISTED.items():
        print(title, *(f"  {name:<17}{part.summary}" for name, part in table.items()), sep="\n")


def main() -> None:
    # As under `python -m`, so that `module:Id` finds a module in the current folder.
    sys.path.append(str(Path.cwd()))
    # Sweeping the objects of large libraries costs half a second on import.
    gc.set_threshold(10_000)
    try:
        app(prog_name="raytransfer")
    except (InputError, OSError, TrialsFailedError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
