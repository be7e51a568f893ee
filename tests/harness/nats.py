"""Real NATS servers of the test's own, daemons joined to them, and a client that sends anything."""

import json
import os
import random
import shutil
import socket
import ssl
import subprocess

from .cgroups import HIERARCHIES
from .environment import SLOWDOWN, SOURCE, WORK, need_program, unique_name
from .processes import run
from .unpacked import unpacked
from .waiting import wait_until

PORT, ROUTE_PORT = 14222, 16222


def _own_address():
    """A loopback address that nothing else uses, so that a stopped server's port stays free."""
    return "127." + ".".join(str(random.SystemRandom().randint(1, 254)) for _ in range(3))


def _server_program():
    """Installing it would start a service. $PROFILEFS_NATS_SERVER names another release."""
    if "PROFILEFS_NATS_SERVER" in os.environ:
        return os.environ["PROFILEFS_NATS_SERVER"]
    return unpacked("nats-server", lambda: ["nats-server"]) / "usr/sbin/nats-server"


class Server:
    """`settings` is text for its configuration file; `prefix` runs it, as in a Namespace."""

    def __init__(self, bed, settings="", address=None, prefix=(), jetstream=True):
        self.bed, self.prefix, self.settings = bed, list(prefix), settings
        self.address = address or _own_address()
        self.url = f"nats://{self.address}:{PORT}"
        self.folder = bed.folder()
        self.jetstream = jetstream
        self.process = None

    def configuration(self):
        store = f'jetstream {{ store_dir: "{self.folder}" }}' if self.jetstream else ""
        return f"listen: {self.address}:{PORT}\n{store}\n"

    def start(self):
        config, log = self.folder / "server.conf", self.folder / "log"
        config.write_text(f"{self.configuration()}server_name: s{self.folder.name}\n"
                          f"{self.settings}\n")
        with open(log, "w") as output:
            self.process = self.bed.spawn(*self.prefix, _server_program(), "-c", config,
                                          stdout=output, stderr=subprocess.STDOUT)

        def listens():
            if self.process.poll() is not None:
                raise RuntimeError(f"nats-server ended: {log.read_text()}")
            return "Server is ready" in log.read_text()

        wait_until(listens, "nats-server to listen", timeout=40)
        return self

    def kill(self):
        self.process.end()

    def client(self, *login):
        client = Client(self.address, *login)
        self.bed.defer(client.close)
        return client


def make_certificate(folder, name, *addresses):
    names = ",".join(f"IP:{address},DNS:{address}" for address in addresses)
    run(need_program("openssl"), "req", "-x509", "-newkey", "ec", "-pkeyopt",
        "ec_paramgen_curve:P-256", "-nodes", "-days", "2", "-subj", f"/CN={name}", "-addext",
        f"subjectAltName={names}", "-keyout", folder / f"{name}.key",
        "-out", folder / f"{name}.pem")
    return folder / f"{name}.pem", folder / f"{name}.key"


class ShippedServer(Server):
    """Runs on packaging/nats-server.conf, with only the address and paths changed."""

    def __init__(self, bed, etc, address):
        super().__init__(bed, address=address)
        self.url = self.url.replace("nats:", "tls:")
        self.etc = etc
        (self.folder / "nats").symlink_to(etc)

    def configuration(self):
        text = (SOURCE / "packaging/nats-server.conf").read_text()
        for shipped, own in (("0.0.0.0:4222", f"{self.address}:{PORT}"),
                             ("/var/lib/nats", self.folder), ("/etc/nats/", f"{self.etc}/")):
            assert shipped in text
            text = text.replace(shipped, str(own))
        return text


class Hub:
    """Servers that are set up as in the manual's first example."""

    def __init__(self, bed, count=1):
        self.bed, self.etc, self.logins = bed, bed.folder(), {}
        self.servers = [ShippedServer(bed, self.etc, _own_address()) for _ in range(count)]
        self.certificate, _ = make_certificate(self.etc, "hub",
                                               *(server.address for server in self.servers))

    def accounts(self, command, *names):
        for name in names:
            self.logins[name] = run(SOURCE / "packaging/profilefs-accounts", "--dir", self.etc,
                                    command, name).stdout

    def start_node(self, name, login=None, **options):
        settings = f"{self.logins[login or name]}cluster-tls-ca = {self.certificate}\n"
        return start_node(self.bed, name, ",".join(server.url for server in self.servers),
                          settings, **options)

    def client(self, name, listener=False):
        """A client with that node's credentials."""
        login = dict(line.split(" = ") for line in self.logins[name].splitlines())
        user = login["cluster-user"].replace(".member", ".listener" if listener else ".member")
        return self.servers[0].client(user, login["cluster-password"], self.certificate)


def server_trio(bed, servers=None):
    """Three running servers that form one JetStream cluster."""
    servers = servers or [Server(bed) for _ in range(3)]
    routes = ", ".join(f"nats://{server.address}:{ROUTE_PORT}" for server in servers)
    for server in servers:
        server.settings = (f"cluster {{ name: trio, listen: {server.address}:{ROUTE_PORT}, "
                           f"routes: [{routes}] }}")
    return [server.start() for server in servers]


class Client:
    """Just enough of the NATS protocol to play a node that misbehaves."""

    def __init__(self, address, user=None, password=None, certificate=None):
        self._socket = socket.create_connection((address, PORT), timeout=10 * SLOWDOWN)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if certificate:
            with self._socket.makefile("rb") as greeting:
                greeting.readline()
            self._socket = ssl.create_default_context(cafile=certificate).wrap_socket(
                self._socket, server_hostname=address)
        self._stream = self._socket.makefile("rb")
        login = {"user": user, "pass": password} if user else {}
        hello = json.dumps({"verbose": False, "headers": True, **login})
        self._socket.sendall(f"CONNECT {hello}\r\n".encode())

    def close(self):
        self._stream.close()
        self._socket.close()

    def subscribe(self, subject):
        self._socket.sendall(f"SUB {subject} {unique_name()}\r\n".encode())

    def publish(self, subject, message, reply="", headers=""):
        """`headers` is the whole block, from NATS/1.0 to the empty line."""
        data = message if isinstance(message, bytes) else json.dumps(message).encode()
        verb, sizes = ("HPUB", f"{len(headers)} ") if headers else ("PUB", "")
        self._socket.sendall(f"{verb} {subject} {reply} {sizes}{len(headers) + len(data)}\r\n"
                             f"{headers}".encode() + data + b"\r\n")

    def _next(self):
        """The words of the next line, and the body that follows it."""
        words = self._stream.readline().decode().split()
        assert words, "the server hung up"
        if words[0] == "PING":
            self._socket.sendall(b"PONG\r\n")
        if words[0] not in ("MSG", "HMSG"):
            return words, None
        data = self._stream.read(int(words[-1]) + 2)[:-2]
        return words, data[int(words.pop(-2)):] if words[0] == "HMSG" else data

    def receive(self):
        """The subject, reply subject and JSON of the next message."""
        while True:
            words, data = self._next()
            assert words[0] != "-ERR", f"the server said {words}"
            if data is not None:
                return words[1], words[3] if len(words) == 5 else None, json.loads(data or "null")

    def flush(self):
        """Waits until the server has read all that was sent. Gives what came meanwhile."""
        self._socket.sendall(b"PING\r\n")
        return [words for words, _ in iter(self._next, (["PONG"], None))]

    def request(self, subject, message=b""):
        inbox = f"_INBOX.{unique_name()}"
        self.subscribe(inbox)
        self.publish(subject, message, inbox)
        while (received := self.receive())[0] != inbox:
            continue
        return received[2]


class Namespace:
    """A network namespace with no way out. `prefix` runs a command in it."""

    def __init__(self, bed):
        holder = bed.spawn("unshare", "--net", "sh", "-c", "echo ready; exec sleep 1d").ready()
        self.pid = holder.pid
        self.prefix = [need_program("nsenter"), f"--net=/proc/{self.pid}/ns/net"]
        self.ip("link", "set", "lo", "up")

    def ip(self, *words):
        run(*self.prefix, need_program("ip"), *words)

    def wire_to(self, other, own_address, other_address):
        """Joins the two by a cable, which is the device "cable" at both ends."""
        self.ip("link", "add", "name", "cable", "type", "veth", "peer", "name", "cable",
                "netns", other.pid)
        for end, address in ((self, own_address), (other, other_address)):
            end.ip("address", "add", f"{address}/24", "dev", "cable")
            end.ip("link", "set", "cable", "up")


def _favour(cgroup):
    """Its processes get the CPU that they ask for, however busy the machine is."""
    cgroup.write(*(("cpu.shares", 262144) if "cpu" in HIERARCHIES else ("cpu.weight", 10000)))


def start_node(bed, name, url, settings="", **options):
    """A daemon with a cgroup root of its own, which is its `cgroups`. It may not be joined yet."""
    root = bed.cgroup_root()
    _favour(root)
    if settings:
        options["config"] = bed.folder() / "profilefs.conf"
        options["config"].write_text(settings)
        options["config"].chmod(0o600)
    node = bed.daemon(node_name=name, cluster=url, cgroup_root=root.path, **options)
    node.name, node.cgroups = name, root
    return node


def wait_joined(*nodes):
    """Waits until each has its streams, and sees all the others running."""
    for node in nodes:
        def joined():
            assert node.status()["cluster_streams"].startswith("ready"), node.status()
            members = node.rows("cluster/members", "node")
            assert "(others)" not in members
            return all(members[other.name]["state"] == "running" for other in nodes)

        wait_until(joined, f"{node.name} to join", timeout=40, interval=0.05)


def job_cgroup(cgroups, job):
    """A cgroup that is laid out as Slurm's are, and so belongs to that job."""
    return cgroups.child(f"slurm/uid_0/job_{job}")


def slurm_cluster(bed, names="ab", **options):
    """Joined nodes that each run a slurmd, and their Slurm, which has `work` in its folder."""
    url = Server(bed).start().url
    # Or the jobs, which fill the CPUs that all these nodes share, would starve their daemons.
    daemons = bed.cgroup_root()
    _favour(daemons)
    nodes = [start_node(bed, name, url, cgroup=daemons) for name in names]
    slurm = bed.slurm({node.name: node.cgroups for node in nodes}, **options)
    shutil.copy(WORK, slurm.folder)
    wait_joined(*nodes)
    return slurm, *nodes
