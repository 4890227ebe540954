import numpy as np
import pytest

import coevo
from coevo import InputError
from tests.support import build_setup


def test_false_clears_an_inherited_table_by_kind_or_one_of_its_keys():
    leader = {"sensor": "ranges", "sensor_gain": False, "sensor_radius": {"leader": False}}
    group = build_setup("herding", {"domain.agents.leader": leader}, "G").domain.agents["leader"]
    assert (group.sensor_gain, group.sensor_radius) == (None, {"follower": 5})


@pytest.mark.parametrize("setting", ["sensor_radius", "sensor_gain"])
@pytest.mark.parametrize(
    ("value", "message"),
    [({"dron": 3}, "no sensed kind 'dron'; did you mean 'drone'"), ({"drone": 0}, "table of such")],
)
def test_an_invalid_table_by_kind_raises_input_error(setting, value, message):
    with pytest.raises(InputError, match=message):
        build_setup("pairs", {f"domain.agents.rover.{setting}": value}, "G")


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"agents.rover.motion": "headng"}, InputError, "did you mean 'heading'"),
        ({"agents.rover.max_turn": 30}, InputError, "`max_turn` is not a setting of motion"),
        ({"agents.rover.motion": "pick"}, InputError, "needs `follows`"),
        ({"agents.rover.needs": "rover"}, InputError, "no other agent of that kind"),
        ({"agents.rover": {"sensor": "ranges", "sectors": 3}}, InputError, "`sectors` is not a"),
        ({"pois.poi.coupling": {"drone": 1}}, InputError, "no capturing kind 'drone'"),
        ({"pois.poi.value": [3, 1]}, InputError, r"\[low, high\]"),
        ({"pois.poi.worth_args.width": 1}, InputError, "does not fit `worth_args`"),
        ({"pois.poi.worth": lambda value, d: d}, coevo.ContractError, "poi.worth: .* shape"),
        ({"agents.rover.sensor": lambda seen: seen.dx[0]}, coevo.ContractError, "sensor: .* shape"),
        (
            {"agents.rover.motion": lambda subject, a: np.nan * a},
            coevo.ContractError,
            "motion: .* NaN",
        ),
    ],
)
def test_an_invalid_component_is_named_in_the_error(settings, error, message):
    with pytest.raises(error, match=message):
        coevo.start(overrides={f"domain.{k}": v for k, v in settings.items()}, only="G").step()
