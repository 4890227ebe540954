"""The base layers of each world: the lowest layers, which set its domain, policy and learner."""

from coevo.config.documents import WORLD_SECTIONS, ConfigDocument, add_world_to_errors
from coevo.config.layers import Layer
from coevo.config.scopes import ScopeSettings
from coevo.config.text import list_preset_names, resolve_config_path
from coevo.plugins.loader import PluginLoader


def set_base_layers(document: ConfigDocument, loader: PluginLoader) -> None:
    """Give each of the document's worlds its `base_layers`.

    A world without `extends` has none if it defines a complete domain itself. Otherwise it
    starts from the preset of the same name. If there is none, it starts from the world that the
    config defines outside `worlds`.
    """
    if not document.worlds:
        return
    default_world = _extract_default_world(document)
    for name, world in document.worlds.items():
        if world.source is None and not _defines_domain(world.settings.layers):
            if name in list_preset_names():
                world.source = resolve_config_path(name)
            else:
                world.base_layers = default_world
        if world.source:
            with add_world_to_errors(name):
                source = ConfigDocument.from_source(world.source, loader, as_world=True)
            world.base_layers = source.common.layers
            for layer in world.base_layers:  # a world's file is a base of all the config's files
                layer.depth += len(document.files)
            document.files += source.files
    _warn_unused_default_world(document, default_world)


def _defines_domain(layers: list[Layer]) -> bool:
    """Return whether the layers select a domain or spawn agents, and do not just adjust one."""
    return any(
        key == ("domain", "type") or (key[:2] == ("domain", "agents") and "spawn" in key)
        for layer in layers
        for key in layer.values
    )


def _extract_default_world(document: ConfigDocument) -> list[Layer]:
    """Remove the world defined outside `worlds` from the shared layers, and return its layers.

    Left among the shared layers, it would override every world: `relay` would get the agents of
    `pairs`. That world comes from the files below the one with `worlds`, up to the last of them
    that sets the domain.
    """
    layers = document.common.layers
    lower_layers = layers[: document.layer_count_before_worlds]
    while lower_layers and not any(key[0] == "domain" for key in lower_layers[-1].values):
        lower_layers.pop()
    if not _defines_domain(lower_layers):
        return []
    splits = [layer.split_by_sections(WORLD_SECTIONS) for layer in lower_layers]
    shared_layers = [shared_layer for _, shared_layer in splits] + layers[len(lower_layers) :]
    document.common = ScopeSettings(shared_layers, document.common.sweeps)
    return [world_layer for world_layer, _ in splits]


def _warn_unused_default_world(document: ConfigDocument, default_world: list[Layer]) -> None:
    """Warn if no world uses the domain, policy and learner in one of the user's own files.

    The user may have meant those settings for every world.
    """
    used_origins = {
        layer.origin for world in document.worlds.values() for layer in world.base_layers
    }
    for layer in default_world:
        is_preset = layer.origin.removesuffix(".toml") in list_preset_names()
        if layer.values and not is_preset and layer.origin not in used_origins:
            document.warnings.append(
                f"the worlds replace the domain, policy and learner of {layer.origin}"
            )
