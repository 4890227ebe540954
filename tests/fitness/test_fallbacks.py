from types import SimpleNamespace

from fitness.fallbacks import get_fallback_columns, record_fallback
from tests.support import build_setup, make_random_genomes, run_rollout


def test_the_fallback_fraction_excludes_padding():
    setup = build_setup("poi-capture", {"domain.steps": 2}, "G")
    rollout = run_rollout(setup, make_random_genomes(setup, 5), episodes=1)
    record_fallback(rollout, "G", True)
    columns = get_fallback_columns([SimpleNamespace(fallback="G")], rollout.remembered)
    assert not rollout.real.all()
    assert columns == {"fallback.G": [1]}
