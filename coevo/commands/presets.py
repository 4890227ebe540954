"""`coevo presets`."""

import click


@click.command()
@click.argument("name", required=False)
def presets(name: str | None) -> None:
    """List the presets, or print the preset NAME as a config to edit."""
    from coevo.config.text import list_preset_names, resolve_config_path
    from coevo.core.text import read_text
    from domains.core.errors import check_choices

    if name is not None:
        check_choices("presets", [name], list_preset_names(), "preset")
        click.echo(read_text(resolve_config_path(name)), nl=False)
        return
    for preset_name in list_preset_names():
        summary = read_text(resolve_config_path(preset_name)).partition("\n")[0].removeprefix("# ")
        click.echo(f"{preset_name:<18}{summary}")
