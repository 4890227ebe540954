"""Draw the manual's figures into docs/pictures/. Its runs are stored under runs/manual/."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Circle

import coevo

PICTURES = Path(__file__).with_name("pictures")
ROVER, DRONE, SECOND = "#0072B2", "#D55E00", "#009E73"


def train_preset(preset, overrides, only, **options):
    return coevo.train(preset, overrides, only=only, out=f"runs/manual/{preset}", **options)


def add_annotation(axes, text, position, text_position, colour="black"):
    arrow = {"arrowstyle": "-", "color": colour, "linewidth": 0.7}
    axes.annotate(
        text, position, text_position, color=colour, ha="center", size=9, arrowprops=arrow, zorder=9
    )


def draw_domain(replay):
    """Draw poi-capture, with what the rover can sense."""
    figure = Figure((5.2, 4.6), layout="constrained")
    axes = figure.subplots()
    rover = replay.paths[:4, 0]
    poi = replay.landmarks[0].position[:, 0]
    axes.add_patch(Circle((25, 15), 10, fill=False, color="grey", linestyle=":"))
    axes.add_patch(Circle(poi, 5, color="grey", alpha=0.15))
    axes.add_patch(Circle(rover[-1], 5, color=ROVER, alpha=0.12))
    for step in np.eye(2) * 5:
        axes.plot(*np.transpose([rover[-1] - step, rover[-1] + step]), color=ROVER, linewidth=0.6)
    axes.plot(*poi, "*", color="#555555", markersize=15)
    axes.plot(*rover[-1], "o", color=ROVER)
    axes.plot(*(rover[-1] + poi) / 2, "s", color=DRONE)
    add_annotation(
        axes,
        "The rover senses only the drone,\nin four sectors, within 5",
        rover[-1],
        (17, 26.5),
        ROVER,
    )
    add_annotation(
        axes,
        "The drone senses\neverything, and\ncannot score",
        (rover[-1] + poi) / 2,
        (39, 16),
        DRONE,
    )
    add_annotation(axes, "The POI rewards 1 / d\nfor a rover within 5", poi, (39, 0))
    add_annotation(axes, "It spawns anywhere\non this ring", (17.9, 7.9), (13, 1), "grey")
    axes.set(xlim=(7, 45), ylim=(-2, 31), aspect="equal", xlabel="x", ylabel="y")
    return figure


def draw_influence_set(replay):
    """Draw the states of `relay` at which each drone's influence set contains the rover."""
    figure = Figure((6.4, 4.6), layout="constrained")
    above, below = figure.subplots(2, height_ratios=(4, 1))
    colours = {"first_drone_0": DRONE, "second_drone_0": SECOND}
    replay.plot(ax=above, colours=colours, legend="none", title="", xlabel="")
    for row, colour in enumerate(colours.values()):
        states = replay.links[(replay.links[:, 1] == row + 1) & (replay.links[:, 2] == 0), 0]
        halo = {"s": 170, "color": colour, "alpha": 0.25, "linewidths": 0}
        above.scatter(*replay.paths[states, 0].T, **halo)
        below.barh(row, 1, 0.6, states - 0.5, color=colour)
    above.set(ylim=(8, 36))
    below.set_yticks([0, 1], ["first drone's set", "second drone's set"])
    below.set(xlabel="states at which the set holds the rover", ylim=(1.6, -0.6), xlim=(-1, 61))
    return figure


if __name__ == "__main__":
    PICTURES.mkdir(exist_ok=True)
    one = train_preset("poi-capture", {}, ["dynamic"]).champion()
    draw_domain(one.replay()).savefig(PICTURES / "domain.png", dpi=110)
    relay = train_preset("relay", {"domain.copies": 1}, ["dynamic"]).champion().replay()
    draw_influence_set(relay).savefig(PICTURES / "influence-set.png", dpi=110)

    names = {
        "G": "global reward, $G$",
        "shared": "$G$, shared genomes",
        "D": "difference reward, $D$",
    }
    names["shared-id"] = "$G$, shared genomes with IDs"
    names["D_IND+"] = "with influence, $D^{IND+}$"
    curves = train_preset("compass", {}, None).plot_curves(share=True, size=3.3, labels=names)
    curves.savefig(PICTURES / "compass.png", dpi=160)

    pairs = train_preset("pairs", {"trials": 20}, ["G", "D", "dynamic"])
    coevo.diagnose("pairs").plot(size=3.3).savefig(PICTURES / "diagnosis.png", dpi=160)
    pairs.select(["G", "D"]).plot_training(size=4.5).savefig(PICTURES / "training.png", dpi=160)
    close = {"domain.copies": 3, "domain.copy_offset": [25, 0], "domain.size": [45, 30]}
    team = pairs.champion("dynamic", overrides=close | {"domain.steps": 25})
    team.replay(1).save(PICTURES / "replay.gif", size=5.5, title="", xlabel="", ylabel="")

    suite = train_preset(
        "suite", {"worlds": ["pairs", "compass", "scatter"], "trials": 3}, "partial"
    )
    suite.plot_offsets(size=(7, 2.6)).savefig(PICTURES / "offsets.png", dpi=130)

    config = PICTURES.parents[1] / "examples/gliders.toml"
    gliders = coevo.train(config, only=["D_IND"], out="runs/manual/gliders").champion()
    gliders.replay().plot(size=5.5).savefig(PICTURES / "gliders.png", dpi=110)
