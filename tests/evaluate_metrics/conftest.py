import pytest

from evaluate_metrics.scs.scs import SCS


@pytest.fixture(scope="session")
def scs(tmp_path_factory):
    """One instance for all tests, so that the models load once."""
    return SCS(cache_dir=str(tmp_path_factory.mktemp("scs")))
