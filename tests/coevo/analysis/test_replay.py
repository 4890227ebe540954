import json

import numpy as np
from PIL import Image

import coevo
from tests.support import run_cli


def test_replay_names_its_champion_and_its_csv_scores_the_same_G(relay_run):
    best = coevo.load(relay_run).trials.sort_values("final").iloc[-1]
    printed = run_cli("replay", relay_run, "--episode", 3, "--out", "out")
    assert f"{best['condition']}, trial {best['trial']}" in printed
    scored = json.loads(
        run_cli("score", relay_run / "config.toml", "out/replay.csv", "--only", "D", "--json")
    )
    assert scored["G"] == coevo.load(relay_run).champion().evaluate()[3] > 0
    assert Image.open("out/replay.gif").n_frames == 61


def test_a_replays_links_follow_the_conditions_influence_heuristic(relay_run):
    replay = coevo.load(relay_run).champion("dynamic", trial=1).replay()
    distance = np.linalg.norm(replay.paths[:, :, None] - replay.paths[:, None], axis=-1)
    drones = np.array(replay.rollout.domain.kinds) == "drone"
    expected = np.argwhere((distance <= 5) & drones[:, None] & ~np.eye(9, dtype=bool))
    assert sorted(replay.links.tolist()) == expected.tolist()
