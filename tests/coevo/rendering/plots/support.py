"""Helpers that the plot tests share."""

import coevo
from tests.support import MINIMAL_OVERRIDES

THRESHOLD_KEY = "fitness.distance_threshold"


def get_legend_labels(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def run_study(config="poi-capture", overrides=None, **options):
    return coevo.train(config, MINIMAL_OVERRIDES | (overrides or {}), jobs=1, quiet=True, **options)


def get_legend_handles(figure):
    pairs = zip(figure.legends[0].get_texts(), figure.legends[0].legend_handles, strict=True)
    return {text.get_text(): handle for text, handle in pairs}
