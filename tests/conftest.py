import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real photos, captions and reference outputs."""
    if not os.environ.get("SEA_TEST_DATA"):
        pytest.skip("SEA_TEST_DATA is not set")
    return Path(os.environ["SEA_TEST_DATA"])


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEA_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
