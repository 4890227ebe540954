import atexit
import gc
import os
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

SITE_DIRECTORY = Path(__file__).with_name("site")
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [os.getenv("PYTHONPATH"), str(SITE_DIRECTORY)])
)
gc.set_threshold(100_000)  # torch and JAX leave half a million objects for it to go through
atexit.unregister(gc.freeze)  # in pytest's own workers, torch would print a list of leaks

# A worker takes seconds to start, so a test has workers only if it asks for them with `jobs`.
os.environ["LOKY_MAX_CPU_COUNT"] = "1"

# Many tests have JAX compile the same environments. It reads these settings when it is imported.
JAX_CACHE = TemporaryDirectory()
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", JAX_CACHE.name)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # compiling is most of a test's time
os.environ["OMP_WAIT_POLICY"] = "passive"  # torch's idle threads would take a core from other tests
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"  # OpenBLAS's would too, for 0.1 s after each call


def pytest_collection_modifyitems(items):
    """Run the top-level files first. They have the longest tests, which at the end of the session
    would leave the other xdist workers idle."""
    items.sort(key=lambda item: item.path.parent != Path(__file__).parent)


def pytest_collection_finish():
    gc.freeze()  # the imported libraries are never garbage


@pytest.fixture(autouse=True, scope="session")
def without_repeated_disk_access():
    """Each of the hundreds of runs would read all of coevo's source, and wait for the disk."""
    from coevo.core import package_digest

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(package_digest, "_read_files", cache(package_digest._read_files))
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(autouse=True, scope="session")
def forked_workers():
    from joblib.externals.loky import process_executor

    from tests.forked_workers import WorkerContext

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(process_executor, "get_context", WorkerContext)
        yield


@pytest.fixture(autouse=True, scope="session")
def temporary_trust_directory(tmp_path_factory):
    """No test, and no process that one starts, may read or add to the developer's own record."""
    from coevo.storage.trust import get_trust_directory

    data = tmp_path_factory.mktemp("user-data")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(data))
        assert get_trust_directory().is_relative_to(data)
        yield


@pytest.fixture(autouse=True, scope="session")
def without_standard_plots():
    """Drawing is most of a short run, so a run in this process draws only if the test is marked."""
    from coevo.reports import output_files, results

    def write_tables(directory, tables, plots, is_run_output):
        output_files.write_files(directory, tables, {} if is_run_output else plots, is_run_output)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(results, "write_files", write_tables)
        yield


@pytest.fixture(autouse=True)
def with_standard_plots_if_marked(request, monkeypatch):
    from coevo.reports import output_files, results

    if request.node.get_closest_marker("draws"):
        monkeypatch.setattr(results, "write_files", output_files.write_files)


@pytest.fixture(autouse=True)
def without_repeated_equation_search(request, monkeypatch):
    """Each condition of each run would twice search the same classes for their equations.

    The results are kept for one test, and not for the tests that edit code between runs.
    """
    from coevo.provenance import equation_digests

    if request.path.parent.name not in ("provenance", "experiments", "plugins"):
        find_names = cache(equation_digests._find_reachable_names)
        monkeypatch.setattr(
            equation_digests, "_find_reachable_names", lambda classes: find_names(tuple(classes))
        )


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
