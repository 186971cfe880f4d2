"""The commands and volumes of deploy/, through restarts. A container is a mount and a PID namespace."""

import copy
import shutil

import psutil
import pytest

from tests.deploy import recipes
from tests.support.processes import eventually
from tests.support.servers import BIN, free_port
from tests.support.tools import ROOT, need_root, own_dev_shm, tool

pytestmark = pytest.mark.long


class Engine:
    """It starts containers that have one tmpfs as their /dev/shm, or with no `options` a new one each.

    Docker unmounts such a volume when its last container stops, and Kubernetes keeps it for the pod's life.
    """

    def __init__(self, servers, commands, options=None, *, keeps_volume=False):
        need_root()
        self._servers, self._commands, self._options = servers, commands, options
        self._keeps_volume, self._volume, self.running = keeps_volume, None, {}
        self._ports = {"8000": free_port(), "8719": free_port()}
        source, target = recipes.instructions("COPY")[-1].split()
        shutil.copy(ROOT / source, servers.directory / target)

    def _mount(self):
        if not self._options:
            return own_dev_shm()
        if not self._volume:
            script = (
                f"mount -t tmpfs -o {self._options} tmpfs /dev/shm && echo mounted && exec sleep infinity"
            )
            self._volume = self._servers.start(tool("unshare"), "--mount", "sh", "-c", script)
            self._volume.wait_for("mounted")
        return self.inside(self._volume)

    def inside(self, server):
        return [tool("nsenter"), f"--mount=/proc/{server.process.pid}/ns/mnt", "--wd=."]

    def start(self, name, mount=None):
        program, *arguments = self._commands[name]
        for theirs, ours in self._ports.items():
            arguments = [each.replace(f"0.0.0.0:{theirs}", f"127.0.0.1:{ours}") for each in arguments]
        self.running[name] = container = self._servers.start(
            *(mount or self._mount()),
            *(tool("unshare"), "--pid", "--fork", "--mount-proc", BIN / program, *arguments),
            cwd=self._servers.directory,
            env={"HOME": str(self._servers.directory), "PATH": f"{BIN}:/usr/bin:/bin"},
            port=self._ports["8000" if name == "shop" else "8719"],
        )
        eventually(container.is_listening)

    def stop(self, name):
        container = self.running.pop(name)
        (init,) = psutil.Process(container.process.pid).children()
        init.kill()
        container.process.wait()
        if self._volume and not (self.running or self._keeps_volume):
            self._volume.kill()
            self._volume = None

    def order(self, times):
        self.running["shop"].load("/orders/1", times)

    def shows(self, orders, down=0):
        collector = copy.copy(next(iter(self.running.values())))
        collector.port = self._ports["8719"]

        def figures():
            scrape = collector.scrape()
            return scrape.total("calls_total", resource="/orders/<int:id>"), scrape.total("down")

        eventually(figures, (orders, down))


def in_compose(servers):
    compose = recipes.compose()
    services = {name: compose["services"][name] for name in ("shop", "collector")}
    (volume,) = {(each["source"], each["target"]) for one in services.values() for each in one["volumes"]}
    options = compose["volumes"][volume[0]]["driver_opts"]
    assert (volume[1], options["type"]) == ("/dev/shm", "tmpfs")
    return Engine(servers, {name: each["command"] for name, each in services.items()}, options["o"])


def in_a_pod(servers, name="sidecar"):
    pod = recipes.pod(name)
    (volume,) = pod["volumes"]
    assert volume["emptyDir"]["medium"] == "Memory"
    for each in pod["containers"]:
        assert each["volumeMounts"] == [{"name": volume["name"], "mountPath": "/dev/shm"}]
    commands = {each["name"]: each.get("command", recipes.image_command()) for each in pod["containers"]}
    size = volume["emptyDir"]["sizeLimit"].removesuffix("i")
    return Engine(servers, commands, f"size={size}", keeps_volume=True)


@pytest.mark.parametrize(("make", "kept"), [(in_compose, 0), (in_a_pod, 7)])
def test_two_containers_survive_the_restart_of_either_and_of_both(servers, make, kept):
    engine = make(servers)
    engine.start("collector")
    engine.start("shop")
    engine.order(1)
    engine.shows(1)

    engine.stop("shop")
    engine.shows(1, down=1)
    engine.start("shop")
    engine.order(2)
    engine.shows(3)

    engine.stop("collector")
    engine.order(4)
    engine.start("collector")
    engine.shows(7)

    engine.stop("shop")
    engine.stop("collector")
    engine.start("shop")
    engine.start("collector")
    engine.order(8)
    engine.shows(kept + 8)


@pytest.mark.parametrize(
    ("make", "kept"),
    [
        pytest.param(lambda servers: Engine(servers, {"shop": recipes.image_command()}), 0, id="docker"),
        pytest.param(lambda servers: in_a_pod(servers, "one-container"), 1, id="pod"),
    ],
)
def test_one_container_survives_a_restart(servers, make, kept):
    engine = make(servers)
    engine.start("shop")
    engine.order(1)
    engine.shows(1)

    engine.stop("shop")
    engine.start("shop")

    engine.order(2)
    engine.shows(kept + 2)


def test_a_collector_that_is_left_with_a_dead_apps_dev_shm_says_that_it_is_down(servers):
    """As with `--ipc container:shop`."""
    engine = Engine(
        servers, {name: each.get("command") for name, each in recipes.compose()["services"].items()}
    )
    engine.start("shop")
    engine.start("collector", mount=engine.inside(engine.running["shop"]))
    engine.order(1)
    engine.shows(1)

    engine.stop("shop")
    engine.start("shop")
    engine.order(2)

    engine.shows(1, down=1)
