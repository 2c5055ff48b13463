import pytest
from hypothesis import HealthCheck, settings
from support import Cluster, site

import legation

settings.register_profile("quick", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("LEGATION_HOME", str(tmp_path / "unused-home"))


@pytest.fixture
def cluster(tmp_path):
    running = Cluster(tmp_path)
    yield running
    running.close()


@pytest.fixture(scope="session")
def fed():
    """Three sites whose labels count from 0 to 599."""
    sites = {"a": site(start=0, size=100), "b": site(start=100, size=300), "c": site(start=400, size=200)}
    with legation.LocalFederation(sites) as federation:
        yield federation
