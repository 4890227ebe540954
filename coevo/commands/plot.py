"""`coevo plot`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from coevo.commands import options
from coevo.commands.filenames import build_filename_suffix

if TYPE_CHECKING:
    from coevo import Results

_LOG_FIGURES = "agents", "training", "diversity", "offsets"  # each is drawn if its flag is set


@click.command()
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="SOURCE...")
@options.add_selection_options
@click.option("--x", metavar="KEY", help="The swept key on the x axis.")
@click.option(
    "--axis",
    type=click.Choice(["steps", "episodes"]),
    help="Draw against generations (steps) or training episodes.  "
    "[default: steps; episodes with marl-eval files]",
)
@options.metric
@options.tasks
@options.share
@click.option(
    "--band",
    type=click.Choice(["sem", "ci", "none"]),
    default="sem",
    show_default=True,
    help="The band around each mean: its standard error, its 95% interval, or none.",
)
@click.option(
    "--smooth",
    type=click.IntRange(1),
    default=1,
    metavar="N",
    help="Draw a moving mean of N points.",
)
@click.option("--each-trial", is_flag=True, help="Add a line for each trial.")
@click.option("--together", is_flag=True, help="Draw the curves of all worlds in one panel.")
@click.option("--tradeoff", metavar="NAME", help="Also draw the final G against this metric.")
@click.option("--agents", is_flag=True, help="Also draw each agent's shaped fitness.")
@click.option("--training", is_flag=True, help="Also draw the G of the teams in training.")
@click.option("--diversity", is_flag=True, help="Also draw each subpopulation's diversity.")
@click.option("--offsets", is_flag=True, help="Also draw how far partially pooled agents differ.")
@options.add_figure_options
@click.option(
    "--out",
    type=options.PATH,
    metavar="DIR | FILE",
    help="Where to write the figures.  [default: the run directory, or plots/ for several runs]",
)
def plot(
    runs: tuple[Path, ...],
    x: str | None,
    axis: str | None,
    metric: str | None,
    tasks: dict[str, str],
    share: bool,
    band: Any,
    smooth: int,
    each_trial: bool,
    together: bool,
    tradeoff: str | None,
    figure_options: Any,
    extension: str,
    out: Path | None,
    **selection: Any,
) -> None:
    """Draw learning curves, sweep plots and trade-off plots.

    A SOURCE is a run directory, a marl-eval file or directory, or a CSV file to overlay on a run.
    """
    from coevo.core.files import check_output_paths, is_run_file
    from coevo.formats.curve_files import is_csv_source
    from coevo.rendering.plots.style import FORMATS, save_figure
    from domains.core.errors import InputError

    log_names = [name for name in _LOG_FIGURES if selection.pop(name)]
    csv_files = list(filter(is_csv_source, runs))
    if not (sources := [path for path in runs if path not in csv_files]):
        raise InputError(
            f"{csv_files[0]} is not a run directory; a CSV file can only be overlaid on a run"
        )
    run_directories = [path for path in sources if (path / "run.json").exists()]
    results = _load_results(sources, run_directories, bool(csv_files), metric, tasks)
    results = results.select(**selection)

    overlay = {"overlay": csv_files, "metric": metric, "tasks": tasks} if csv_files else {}
    figures = {
        "curves": results.plot_curves(
            band, share, smooth, each_trial, axis, together=together, **(figure_options | overlay)
        )
    }
    # Names from CSV files are valid only in the curves figure, so the others would reject them.
    for option in "labels", "colours":
        figure_options[option] = {
            name: value
            for name, value in figure_options[option].items()
            if name in results.valid_names
        }
    if x or results.has_sweep:
        figures["sweep"] = results.plot_sweep(band, share, x, **figure_options)
    if tradeoff is not None:
        figures["tradeoff"] = results.plot_tradeoff(tradeoff, band, share, **figure_options)
    for name in log_names:
        figures[name] = getattr(results, f"plot_{name}")(smooth, **figure_options)

    requested_names = ["tradeoff"] * bool(tradeoff) + log_names + ["sweep"] * bool(x)
    main_name = [*requested_names, "curves"][0]
    is_one_run = len(sources) == len(run_directories) == 1
    destination = out or (run_directories[0] if is_one_run else Path("plots"))
    is_in_run_directory = (
        is_one_run and not csv_files and destination.resolve() == runs[0].resolve()
    )
    has_suffix = not out or (out / "run.json").exists()
    for name, figure in figures.items():
        suffix = build_filename_suffix(
            **dict.fromkeys(_LOG_FIGURES),
            tradeoff=None,
            **({"x": tradeoff} if name == "tradeoff" else {}),
            runs=[] if is_in_run_directory else list(runs),
        )
        path = destination / f"{name}{suffix if has_suffix else ''}.{extension}"
        is_run_output = is_in_run_directory and is_run_file(path)
        if destination.suffix[1:].lower() in FORMATS and not is_in_run_directory:
            stem = destination.stem if name == main_name else f"{destination.stem}-{name}"
            path = destination.with_stem(stem)
        check_output_paths([path], [*csv_files, *results.imported_files])
        save_figure(figure, path, is_run_output)
        click.echo(path)


def _load_results(
    sources: list[Path],
    run_directories: list[Path],
    has_csv_files: bool,
    metric: str | None,
    tasks: dict[str, str],
) -> Results:
    """Load `sources`, which are `run_directories` and any marl-eval files or directories."""
    import coevo

    if not (has_csv_files and run_directories):
        return coevo.load(*sources, metric=metric, tasks=tasks)
    # `load` would reject a `metric` or `tasks` that applies only to the CSV files.
    results = replace(coevo.load(*run_directories), tasks=tasks)
    if marl_eval_sources := [path for path in sources if path not in run_directories]:
        return results.beside(*marl_eval_sources, metric=metric)
    return results.select(metric=metric) if results.has_metric(metric) else results
