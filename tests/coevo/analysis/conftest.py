import pytest

import coevo
from tests.support import QUICK_OVERRIDES


@pytest.fixture(scope="session")
def relay_run(tmp_path_factory):
    overrides = QUICK_OVERRIDES | {"learner.generations": 45}
    run_directory = tmp_path_factory.mktemp("run")
    return coevo.train("relay", overrides, only=["D", "dynamic"], out=run_directory, jobs=1).path
