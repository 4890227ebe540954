"""`coevo run`."""

from typing import Any

import click

from coevo.commands import options


@click.command()
@click.argument("config", default="poi-capture", metavar="[PRESET | FILE]")
@options.overrides
@options.sweep
@options.only
@options.worlds
@click.option("--trials", type=int, metavar="N", help="Trials per condition.")
@click.option("--seed", type=int, metavar="S", help="The seed of the whole study.")
@click.option(
    "--out", type=options.PATH, metavar="DIR", help="The run directory.  [default: under runs/]"
)
@click.option(
    "--dry-run", is_flag=True, help="List the conditions and the trials left to run, then stop."
)
@click.option(
    "--jobs",
    type=int,
    metavar="N",
    help="The number of local workers.  [default: all usable cores]",
)
@click.option("--scheduler", metavar="ADDRESS", help="Run on the Dask cluster at tcp://HOST:PORT.")
@click.option(
    "--shard", default="1/1", metavar="I/N", help="Run only the I-th of N shards of the trials."
)
@click.option(
    "--checkpoint-every",
    default=30.0,
    metavar="SECONDS",
    show_default=True,
    help="The time between a trial's checkpoints.",
)
@options.allow_changed_code
@options.trust_code
def run(
    config: str,
    overrides: dict[str, Any],
    sweep: dict[str, Any],
    only: list[str],
    worlds: list[str],
    trials: int | None,
    seed: int | None,
    dry_run: bool,
    **run_options: Any,
) -> int:
    """Run a study, or resume it. With no argument, run poi-capture."""
    import coevo

    study_settings = {"trials": trials, "seed": seed}
    overrides |= {key: value for key, value in study_settings.items() if value is not None}
    if dry_run:
        _print_plan(config, overrides, sweep, only, worlds, run_options)
        return 0
    try:
        results = coevo.train(
            config, overrides, sweep=sweep, only=only, worlds=worlds, **run_options
        )
        click.echo(f"\n{results}")
    except coevo.TrialsFailed as error:
        click.echo(f"\n{error.results}")
        click.echo(f"coevo: {error}", err=True)
        return 1
    return 0


def _print_plan(
    config: str,
    overrides: dict[str, Any],
    sweep: dict[str, Any],
    only: list[str],
    worlds: list[str],
    run_options: dict[str, Any],
) -> None:
    from coevo.experiments.plan import Shard, list_pending_jobs
    from coevo.experiments.study_runner import RunOptions, open_run_directory, prepare_study
    from coevo.experiments.warm_start import WarmStartSources
    from coevo.rendering.tables.text_table import TextTable
    from coevo.storage.manifest_merge import merge_manifest

    settings = RunOptions(shard=Shard.parse(run_options.pop("shard")), **run_options)
    study, settings = prepare_study(config, overrides, sweep, only, worlds, settings)
    with open_run_directory(study, settings) as (run_directory, _):
        manifest = merge_manifest(run_directory.manifest, study.condition_index, [])
        WarmStartSources(study, settings.apply_trust).list_missing_copies(run_directory, manifest)
        jobs = list_pending_jobs(study, run_directory, settings.shard)
    rows = []
    for condition in study.conditions:
        record = condition.record
        completed_steps = [job.completed_steps for job in jobs if job.condition is condition]
        job_counts = {
            "new": completed_steps.count(0),
            "to continue": len(completed_steps) - completed_steps.count(0),
        }
        work = ", ".join(f"{count} {status}" for status, count in job_counts.items() if count)
        fitness = record.settings["fitness"]["type"]
        label = study.condition_index.format_label(record)
        rows.append([label, fitness, f"{record.trial_count}", f"{record.length:,}", work or "none"])
    click.echo(TextTable("", ["condition", "fitness", "trials", "length", "work"], rows).to_text())
    if study.optional_names and not only:
        click.echo(f"Optional conditions, which need --only: {', '.join(study.optional_names)}")
    click.echo(f"\nResults would go to {run_directory.path}")
