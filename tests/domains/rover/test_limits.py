import pytest

from coevo import InputError
from tests.support import build_setup


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"pois.poi.coupling": 2}, "no POI can ever score"),
        ({"agents.rover.captures": False}, "no POI can ever score"),
        ({"pois.poi.spawn": {"at": [25, 45]}, "steps": 24}, "no POI can ever score"),
        ({"pois.poi.spawn": {"at": [9, 9]}, "agents.rover.behaviour": "still"}, "can ever score"),
        ({"pois.poi.coupling": 20, "min_distance": 0.001}, "beyond float32"),
        ({"copies": 40, "copy_offset": [1e6, 0]}, "float32 rounds off"),
        ({"speed": 1e-5, "pois.poi.capture_radius": 20}, "float32 rounds off"),
    ],
)
def test_a_domain_that_cannot_score_or_exceeds_float32_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        build_setup("poi-capture", {f"domain.{key}": value for key, value in overrides.items()})


def test_a_poi_that_can_just_be_reached_is_accepted():
    assert build_setup(
        "poi-capture", {"domain.pois.poi.spawn": {"at": [25, 45]}, "domain.steps": 25}
    )
