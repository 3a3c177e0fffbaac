import pytest

from tests.support.harness import Service
from tests.support.releases import RELEASES

assert RELEASES, "tests/fixtures has no release"


@pytest.fixture(scope="module")
def upgrade(tmp_path_factory):
    """Gives today's server on a copy of a release's state, in the folder `service.state.parent`."""
    started = {}

    def service_for(release):
        if release not in started:
            folder = release.unpack(tmp_path_factory.mktemp("release"))
            started[release] = Service(folder, environment={"CUDA_VISIBLE_DEVICES": ""})
        return started[release]

    yield service_for
    for service in started.values():
        service.stop()
