"""Start, kill and restart real RabbitMQ, Cassandra and OpenSearch on loopback. `install` fetches them."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from forkmeter_exporter._history.messages import BACK_OFF, QUEUES
from tests.support.processes import eventually
from tests.support.servers import Servers
from tests.support.tools import ROOT

HOME = ROOT / ".tools/fleet"
STARTING_SECONDS = 240

# What Cassandra reaches into on Java 17.
JAVA_PACKAGES = {
    "java.base": "java.io java.lang java.lang.module java.lang.reflect java.net java.nio java.util "
    "java.util.concurrent java.util.concurrent.atomic jdk.internal.loader jdk.internal.math jdk.internal.misc "
    "jdk.internal.module jdk.internal.ref jdk.internal.reflect jdk.internal.util.jar sun.nio.ch",
    "java.management.rmi": "com.sun.jmx.remote.internal.rmi",
    "java.rmi": "sun.rmi.registry sun.rmi.server",
    "java.sql": "java.sql",
    "jdk.management": "com.sun.management.internal",
}
QUICK_JAVA = ["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xms768m", "-Xmx768m"]


def is_installed():
    return (HOME / "cassandra").is_dir()


def free_ports(count):
    """From below the range that the kernel hands out, so that no client takes one while its server is down."""
    ports = []
    for port in range(20_000 + os.getpid() % 1000 * 10, 32_000):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.append(port)
        if len(ports) == count:
            return ports
    raise AssertionError("no free ports")


class Fleet:
    def __init__(self, servers):
        self._servers, self._directory, self._running, self._made = servers, servers.directory, {}, 0
        names = ("rabbitmq", "epmd", "erlang", "cassandra", "storage", "opensearch", "transport")
        self.ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.queue_url = f"amqp://127.0.0.1:{self.ports['rabbitmq']}/"

    def _epmd(self):
        program = next((HOME / "rabbitmq-server").glob("bin/epmd"))
        return self._servers.start(program, "-address", "127.0.0.1", "-port", self.ports["epmd"]), "^"

    def _rabbitmq(self):
        data = self._directory / "rabbitmq"
        data.mkdir(exist_ok=True)
        (data / "rabbitmq.conf").write_text(f"listeners.tcp.1 = 127.0.0.1:{self.ports['rabbitmq']}\n")
        (data / "plugins").write_text("[].\n")
        erlang = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none"
        environment = {
            "PATH": f"{HOME / 'rabbitmq-server/bin'}:{os.environ['PATH']}",
            "HOME": data,
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": self.ports["epmd"],
            "RABBITMQ_NODENAME": "test@localhost",
            "RABBITMQ_DIST_PORT": self.ports["erlang"],
            "RABBITMQ_CONFIG_FILE": data / "rabbitmq.conf",
            "RABBITMQ_MNESIA_BASE": data / "db",
            "RABBITMQ_LOG_BASE": data / "log",
            "RABBITMQ_ENABLED_PLUGINS_FILE": data / "plugins",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": erlang,
        }
        self._rabbitmq_environment = environment = {name: str(value) for name, value in environment.items()}
        return self._servers.start("rabbitmq-server", env=environment, cwd=data), "completed with"

    def rabbitmqctl(self, *arguments):
        environment = os.environ | self._rabbitmq_environment
        subprocess.run(["rabbitmqctl", *arguments], env=environment, check=True, timeout=STARTING_SECONDS)

    def cassandra_bytes(self, keyspace, table):
        """What the table's data files take."""
        sizes = []
        for path in self._directory.glob(f"cassandra/data/{keyspace}/{table}-*/*-Data.db"):
            with suppress(FileNotFoundError):
                sizes.append(path.stat().st_size)
        return sum(sizes)

    def _cassandra(self):
        data = self._directory / "cassandra"
        (data / "triggers").mkdir(parents=True, exist_ok=True)
        seeds = [{"seeds": f"127.0.0.1:{self.ports['storage']}"}]
        settings = {
            "cluster_name": "test",
            "num_tokens": 1,
            "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
            "endpoint_snitch": "SimpleSnitch",
            "commitlog_sync": "batch",
            "auto_snapshot": False,
            "listen_address": "127.0.0.1",
            "rpc_address": "127.0.0.1",
            "storage_port": self.ports["storage"],
            "native_transport_port": self.ports["cassandra"],
            "seed_provider": [
                {"class_name": "org.apache.cassandra.locator.SimpleSeedProvider", "parameters": seeds}
            ],
        }
        (data / "cassandra.yaml").write_text(json.dumps(settings))
        (data / "logback.xml").write_text(
            '<configuration><appender name="out" class="ch.qos.logback.core.ConsoleAppender">'
            "<encoder><pattern>%level %msg%n</pattern></encoder></appender>"
            '<root level="INFO"><appender-ref ref="out"/></root></configuration>'
        )
        properties = {
            "cassandra-foreground": "yes",
            "cassandra.config": (data / "cassandra.yaml").as_uri(),
            "java.io.tmpdir": data,
            "cassandra.storagedir": data,
            "cassandra.triggers_dir": data / "triggers",
            "cassandra.skip_wait_for_gossip_to_settle": 0,
            "cassandra.ring_delay_ms": 0,
            "logback.configurationFile": data / "logback.xml",
        }
        server = self._servers.start(
            "java",
            *QUICK_JAVA,
            f"-javaagent:{next((HOME / 'cassandra').glob('jamm-*.jar'))}",
            *(
                f"--add-opens={m}/{p}=ALL-UNNAMED"
                for m, names in JAVA_PACKAGES.items()
                for p in names.split()
            ),
            *(f"-D{name}={value}" for name, value in properties.items()),
            *("-cp", HOME / "cassandra/*", "org.apache.cassandra.service.CassandraDaemon"),
            cwd=data,
        )
        return server, "Startup complete"

    def _opensearch(self):
        data, home = self._directory / "opensearch", HOME / "opensearch/libexec/opensearch"
        if not data.exists():
            shutil.copytree(home / "config", data / "config")
            (data / "config/jvm.options").write_text("\n".join([*QUICK_JAVA, f"-Djava.io.tmpdir={data}"]))
            with (data / "config/jvm.options").open("a") as options:
                stock = (home / "config/jvm.options").read_text().splitlines()
                options.writelines(f"\n{line}" for line in stock if "--add-" in line or "javaagent" in line)
        environment = {
            "OPENSEARCH_JAVA_HOME": str(HOME / "opensearch/lib/jvm"),
            "OPENSEARCH_TMPDIR": str(data),
            "OPENSEARCH_PATH_CONF": str(data / "config"),
        }
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": self.ports["opensearch"],
            "transport.port": self.ports["transport"],
            "path.data": data / "data",
            "path.logs": data / "logs",
            "cluster.routing.allocation.disk.threshold_enabled": "false",
        }
        # It refuses to run as root. In a user namespace it is someone else, who can still read the checkout.
        not_root = ["unshare", "--map-user=65534", "--map-group=65534"] * (os.geteuid() == 0)
        server = self._servers.start(
            *not_root,
            HOME / "opensearch/bin/opensearch",
            *(f"-E{name}={value}" for name, value in settings.items()),
            env=environment,
            cwd=data,
        )
        return server, "indices into cluster_state"

    def start(self, *names):
        started = {name: getattr(self, f"_{name}")() for name in names}
        for name, (server, ready) in started.items():
            self._running[name], server.port = server, self.ports[name]
            server.wait_for(ready, seconds=STARTING_SECONDS)
            eventually(server.is_listening)

    def kill(self, name):
        self._running.pop(name).kill()

    def new_target(self, path):
        """Write a target file for a history of its own, and empty the queues, whose names are fixed."""
        from forkmeter_exporter._history.backends.rabbitmq import RabbitQueue

        with closing(RabbitQueue(urlsplit(self.queue_url))) as queue, queue._connected() as channel:
            for name in QUEUES:
                for holding in (*(f".wait-{delay}s" for delay in BACK_OFF), ""):
                    channel.queue_delete(name + holding)
        self._made += 1
        path.write_text(
            f'queue = "{self.queue_url}"\n'
            f'source_log = "cassandra://127.0.0.1:{self.ports["cassandra"]}/history{self._made}"\n'
            f'index = "http://127.0.0.1:{self.ports["opensearch"]}/history{self._made}"\n'
            'spool = "spool.db"\n'
        )
        return path


@contextmanager
def running_fleet():
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fleet-")))
        fleet = Fleet(stack.enter_context(Servers(directory)))
        fleet.start("epmd")
        fleet.start("rabbitmq", "cassandra", "opensearch")
        yield fleet
