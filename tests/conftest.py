import os

import pytest

from daskstack import Cluster, startup
from tests.harness import registry
from tests.harness.box import SEALED, Box
from tests.harness.every_target import TARGETS
from tests.harness.live import Live
from tests.harness.targets import docker_answers

IN_CI = bool(os.environ.get("CI"))  # A box is a user's machine, and hides that.

LIVE = {name: Live(name) for name in ("aws", "gcp")}  # They note the environment as it is now.

os.environ.update(SEALED)
startup.hasten_imports()


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="Run every test on every target.")
    parser.addoption("--live", choices=LIVE, help="Run only this cloud's tests, on a real account.")


def pytest_collection_modifyitems(config, items):
    def is_chosen(item):
        target = getattr(item, "callspec", None) and item.callspec.params.get("target")
        if live := config.getoption("--live"):
            return target == live and item.path.parent.name == "contract"
        elsewhere = target not in (None, "local") and not item.get_closest_marker("everywhere")
        return not elsewhere and not item.get_closest_marker("thorough")

    if config.getoption("--live") or not config.getoption("--all"):
        config.hook.pytest_deselected(items=[item for item in items if not is_chosen(item)])
        items[:] = filter(is_chosen, items)


def only(name):
    """Runs a test on this one target."""
    return pytest.mark.parametrize("target", [name], indirect=True)


def require(available, what):
    if not available:
        (pytest.fail if IN_CI else pytest.skip)(f"{what} is not available")


@pytest.fixture(scope="session")
def docker_target():
    return available("docker")


@pytest.fixture(scope="module", params=list(TARGETS))
def target(request):
    if request.config.getoption("--live"):
        return LIVE[request.param]
    return available(request.param)


def available(name):
    if name in ("docker", "aws", "gcp"):
        require(docker_answers(), "a Docker engine")
    if name in ("aws", "gcp"):
        require(registry.PROGRAM, "Debian's docker-registry")
    if name == "slurm":
        require(TARGETS[name].is_installed(), "Slurm")
    return TARGETS[name]


@pytest.fixture
def make_box(tmp_path_factory, monkeypatch):
    """Boxes that this process is inside too, so that `Cluster` and the command line agree."""
    boxes = []

    def make(target):
        boxes.append(box := Box(tmp_path_factory.mktemp("box"), target))
        enter(box, monkeypatch)
        return box

    yield make
    for box in boxes:
        box.close()


def enter(box, monkeypatch):
    for name in os.environ.keys() - box.environment.keys():
        monkeypatch.delenv(name)
    for name, value in box.own.items():
        if name != "TMPDIR":
            monkeypatch.setenv(name, value)


@pytest.fixture
def box(make_box, target):
    return make_box(target)


@pytest.fixture
def local_box(make_box):
    return make_box(TARGETS["local"])


@pytest.fixture
def docker_box(make_box, docker_target):
    return make_box(docker_target)


@pytest.fixture
def start(box):
    """Bring the box's cluster up by the command line, and return it attached, with a client."""
    attached = []

    def start(**settings):
        box.up(**settings)
        attached.append(cluster := Cluster.from_name(box.name))
        return cluster, cluster.get_client()

    yield start
    for cluster in attached:
        cluster.close()
