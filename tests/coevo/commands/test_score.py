import json
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import coevo
from tests.support import DATA, run_cli

CASES = json.loads((DATA / "credit.json").read_text())
INDIRECT = {"type": "D_IND", "influencers": ["drone"], "influenced": ["rover"]}
CONDITIONS = {
    "G": {"type": "G"},
    "D": {"type": "D"},
    "static": INDIRECT | {"sets": "static"},
    "dynamic": INDIRECT,
    "sole": INDIRECT | {"credit": "sole"},
}


def write_case(case):
    spawn = {"at": [0, 0]}
    agents = {
        "rover": {"count": case["rovers"], "spawn": spawn},
        "drone": {"count": case["drones"], "spawn": spawn, "captures": False},
    }
    agents = {kind: group for kind, group in agents.items() if group["count"]}
    pois = {
        f"p{index}": {"spawn": {"at": poi["at"]}} | poi for index, poi in enumerate(case["pois"])
    }
    for poi in pois.values():
        del poi["at"]
    config = {
        "domain": {"agents": agents, "pois": pois, "score": case["score"]},
        "conditions": {name: {"fitness": fitness} for name, fitness in CONDITIONS.items()},
    }
    Path("case.toml").write_text(tomli_w.dumps(config))
    names = [f"{kind}_{index}" for kind, group in agents.items() for index in range(group["count"])]
    rows = [[f"{name}_{axis}" for name in names for axis in "xy"]]
    rows += np.reshape(case["path"], (len(case["path"]), -1)).tolist()
    text = "".join(",".join(map(str, row)) + "\n" for row in rows)
    Path("path.csv").write_text(text)
    return text


@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_score_matches_the_reference_values(case):
    write_case(case)
    for name, expected in case["expected"].items():
        scores = json.loads(run_cli("score", "case.toml", "path.csv", "--only", name, "--json"))
        assert scores["G"] == pytest.approx(case["expected"]["G"][0], abs=1e-4)
        assert list(scores["fitness"].values()) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "case", json.loads((DATA / "mean-distance.json").read_text()), ids=range(6)
)
def test_the_mean_distance_poi_reward_matches_its_reference_values(case):
    shared = {"capture_radius": case["capture_radius"], "worth": "mean-distance"}
    pois = [poi | shared for poi in case["pois"]]
    write_case(case | {"rovers": len(case["D"]), "drones": 0, "score": "best", "pois": pois})
    scores = json.loads(run_cli("score", "case.toml", "path.csv", "--only", "D", "--json"))
    assert scores["G"] == pytest.approx(case["G"], abs=1e-4)
    assert list(scores["fitness"].values()) == pytest.approx(case["D"], abs=1e-4)


def test_without_json_every_condition_is_a_column():
    write_case(CASES[0])
    assert run_cli("score", "case.toml", "path.csv").split()[:5] == list(CONDITIONS)
    with pytest.raises(coevo.InputError, match="select one with --only"):
        run_cli("score", "case.toml", "path.csv", "--json")


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\nExported today\n" + text.replace("\n", "\n\n,,,\n"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", " , ").upper(),
        lambda text: text.replace("\n", ",None\n").replace("None", "note,", 1),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: '"' + text.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    ],
)
def test_a_csv_resaved_in_another_dialect_gives_the_same_scores(resave):
    Path("other.csv").write_bytes(resave(write_case(CASES[0])).encode())
    assert coevo.score("case.toml", "other.csv") == coevo.score("case.toml", "path.csv")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text.replace("rover_1_y", "rover1_y"), "no column rover_1_y; did you mean"),
        (lambda text: text.replace("rover_1_y", "rover_1_x"), "2 columns rover_1_x"),
        (lambda text: text.replace("24.79,", "nan,"), "line 3, column rover_0_x: 'nan'"),
        (lambda text: text.replace("24.79,", ",", 1), "line 3, column rover_0_x: ''"),
        (lambda text: text.replace(".", ","), "line 2: 28 cells under 14 columns"),
        (lambda text: text.partition("\n")[0], "no rows"),
        (lambda text: text.partition("\n")[2], "no header"),
    ],
)
def test_a_malformed_csv_is_rejected_with_the_location_of_the_error(corrupt, message):
    Path("path.csv").write_text(corrupt(write_case(CASES[0])))
    with pytest.raises(coevo.InputError, match=message):
        coevo.score("case.toml", "path.csv")


def test_a_poi_that_spawns_at_random_needs_columns_in_the_csv():
    Path("path.csv").write_text("rover_0_x,rover_0_y,drone_0_x,drone_0_y\n1,1,2,2\n")
    with pytest.raises(coevo.InputError, match="poi_0 spawns at random"):
        coevo.score("poi-capture", "path.csv")
