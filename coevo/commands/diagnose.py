"""`coevo diagnose`."""

from pathlib import Path
from typing import Any

import click

from coevo.commands import options
from coevo.commands.filenames import build_filename_suffix
from coevo.commands.output_paths import check_output_file, print_and_save_report


@click.command()
@click.argument("source", metavar="RUN | PRESET | FILE")
@options.add_selection_options
@options.overrides
@options.sweep
@options.worlds
@click.option(
    "--samples",
    default=256,
    metavar="N",
    show_default=True,
    help="The number of teams to sample per condition.",
)
@options.test_seed
@options.allow_changed_code
@options.trust_code
@options.add_figure_options
@click.option(
    "--out",
    type=options.PATH,
    metavar="FILE.csv",
    help="The file for the table. The figure is written to the same directory.  "
    "[default: in the run directory, or plots/]",
)
def diagnose(
    source: str,
    overrides: dict[str, Any],
    sweep: dict[str, Any],
    worlds: list[str],
    samples: int,
    test_seed: int | None,
    allow_changed_code: bool,
    trust_code: bool,
    figure_options: Any,
    extension: str,
    out: Path | None,
    **selection: Any,
) -> None:
    """Measure each fitness's alignment, silence and sensitivity.

    A preset or a config file is measured before training, and a run is measured after training.
    """
    import coevo
    from coevo.config.text import is_directory_source, list_preset_names

    check_output_file(out, ".csv")
    is_run = is_directory_source(source)
    if is_run and not (sweep or worlds):
        loaded = coevo.load(source, allow_changed_code=allow_changed_code, trust_code=trust_code)
        results = loaded.select(**selection)
        diagnosis = results.diagnose(samples, test_seed, overrides)
        out = out or Path(source, f"diagnosis{build_filename_suffix()}.csv")
    elif not is_run and (selection["where"] or selection["trial"] is not None):
        raise coevo.InputError("--where and --trial select within a run; for a config, use --set")
    else:
        diagnosis = coevo.diagnose(
            source,
            overrides,
            sweep=sweep,
            only=selection["only"],
            worlds=worlds,
            samples=samples,
            test_seed=test_seed,
            trust_code=trust_code,
        )
        if source in list_preset_names():
            stem = f"{source}-diagnosis" + build_filename_suffix()
        else:  # files in different directories may have the same name
            stem = "diagnosis" + build_filename_suffix(file=Path(source))
        out = out or Path("plots", f"{stem}.csv")
    print_and_save_report(diagnosis, out, extension, "", figure_options)
