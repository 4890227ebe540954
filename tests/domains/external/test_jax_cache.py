"""JAX's persistent compilation cache is enabled only where that is safe."""

from pathlib import Path

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from domains.external import jax_cache


@pytest.fixture(autouse=True)
def default_jax_config(monkeypatch):
    """Undo the test session's own cache settings for one test."""
    session_values = {name: getattr(jax.config, name) for name in jax_cache._JAX_DEFAULTS}
    for name, default in jax_cache._JAX_DEFAULTS.items():
        monkeypatch.delenv(name.upper(), raising=False)
        jax.config.update(name, default)
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").absolute()))
    monkeypatch.setattr(jax_cache, "_MIN_COMPILE_SECONDS", 0)
    yield
    for name, value in session_values.items():
        jax.config.update(name, value)
    reset_cache()


def run_as_new_process():
    """Enable the cache and call a new compiled function. Return its result and the cache hits."""
    events = []

    def record_event(event, **_):
        events.append(event)

    reset_cache()
    jax_cache.enable_compilation_cache()
    jax.monitoring.register_event_listener(record_event)
    result = jax.jit(lambda x: jax.numpy.tanh(x) * x + x)(np.linspace(0, 1, 9))
    jax.monitoring.unregister_event_listener(record_event)
    jax.config.update("jax_compilation_cache_dir", None)
    jax.config.update("jax_compilation_cache_max_size", -1)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 1)
    return result.tolist(), events.count("/jax/compilation_cache/cache_hits")


def truncate_entry():
    (path,) = Path("cache").rglob("*-cache")
    path.write_bytes(path.read_bytes()[:100])


def test_a_second_process_loads_the_compiled_code():
    expected, hit_count = run_as_new_process()
    assert hit_count == 0
    assert run_as_new_process() == (expected, 1)


def test_an_interrupted_write_is_replaced():
    expected, _ = run_as_new_process()
    truncate_entry()
    next(Path("cache").rglob("*-atime")).unlink()
    assert [run_as_new_process() for _ in range(2)] == [(expected, 0), (expected, 1)]


@pytest.mark.filterwarnings("error")
def test_a_corrupt_entry_is_compiled_again_without_a_warning():
    expected, _ = run_as_new_process()
    truncate_entry()
    assert run_as_new_process() == (expected, 0)


def test_a_directory_that_cannot_be_created_leaves_the_cache_disabled():
    Path("cache").touch()
    jax_cache.enable_compilation_cache()
    assert jax.config.jax_compilation_cache_dir is None


@pytest.mark.parametrize(
    ("name", "value"),
    [("jax_compilation_cache_dir", "other"), ("jax_enable_compilation_cache", False)],
)
def test_the_users_settings_are_kept(name, value):
    jax.config.update(name, value)
    jax_cache.enable_compilation_cache()
    assert getattr(jax.config, name) == value
    assert not Path("cache").exists()


def test_an_environment_variable_at_its_default_value_counts_as_a_setting(monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_MAX_SIZE", "-1")
    jax_cache.enable_compilation_cache()
    assert jax.config.jax_compilation_cache_max_size == -1


def test_the_cache_directory_is_accessible_only_to_its_owner():
    jax_cache.enable_compilation_cache()
    cache_directory = Path(jax.config.jax_compilation_cache_dir)
    assert cache_directory.stat().st_mode & 0o777 == 0o700


def test_the_cache_size_is_limited_to_128_mib():
    jax_cache.enable_compilation_cache()
    assert jax.config.jax_compilation_cache_max_size == 128 * 2**20
