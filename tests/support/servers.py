"""Real servers on loopback, started and stopped by the tests and the benchmarks."""

import itertools
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

LOOPBACK = "127.0.0.1"
ADMIN, AGENT = "the-administrators-secret", "the-agents-own-secret"

_FIRST_PORT = 10_000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw9")[2:]) % 10)
_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 1000, 2))


class NotInstalledError(Exception):
    pass


def program(name: str) -> str:
    folders = [os.environ["PATH"], "/usr/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    if not (found := shutil.which(name, path=os.pathsep.join(folders))):
        raise NotInstalledError(f"needs {name}")
    return found


def chromium_options(*more: str) -> dict[str, Any]:
    """For Playwright. It can look up no host."""
    quiet = ["--disable-gpu", "--disable-quic", f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}"]
    return {"executable_path": program("chromium"), "args": [*quiet, "--no-proxy-server", *more]}


def free_port() -> int:
    """Even, below those that the system hands out, and apart from other test processes', so that it stays free."""
    while True:
        with suppress(OSError), socket.create_server((LOOPBACK, port := next(_PORTS))):
            return port


def eventually(find: Callable[[], Any], what: str = "it") -> Any:
    """The limit only keeps what is broken from hanging."""
    deadline = time.monotonic() + 120
    while not (found := find()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def children(pid: int) -> list[int]:
    found = subprocess.run([program("pgrep"), "-P", str(pid)], capture_output=True, text=True, check=False)
    return [int(child) for child in found.stdout.split()]


class Mosquitto:
    """Its subscribers' sessions outlive a restart."""

    def __init__(self, folder: Path) -> None:
        self.port = free_port()
        self.url, self.settings = f"mqtt://{LOOPBACK}:{self.port}", folder / "mosquitto.conf"
        lines = ["user root", "allow_anonymous true", "persistence true", f"persistence_location {folder}/"]
        lines += ["max_queued_messages 100000", "set_tcp_nodelay true"]
        self.settings.write_text("\n".join([f"listener {self.port} {LOOPBACK}", *lines, ""]))

    def start(self) -> None:
        self.process = subprocess.Popen([program("mosquitto"), "-c", self.settings], stderr=subprocess.DEVNULL)
        eventually(lambda: listening(self.port), "Mosquitto")

    def stop(self) -> None:
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        self.process.wait()


class Postgres:
    """It will not run as root."""

    def __init__(self) -> None:
        self.folder, self.port = Path(tempfile.mkdtemp()), free_port()
        self.as_owner: dict[str, Any] = {"user": "nobody" if os.geteuid() == 0 else None, "cwd": self.folder}
        if self.as_owner["user"]:
            shutil.chown(self.folder, self.as_owner["user"])
        command = [program("initdb"), "-D", ".", "-U", "streamsv", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(command, check=True, capture_output=True, **self.as_owner)
        self.start()

    def start(self) -> None:
        command = [program("postgres"), "-D", ".", "-h", LOOPBACK, "-p", str(self.port), "-k", ""]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self.as_owner)
        eventually(lambda: self.sql("SELECT 1"), "PostgreSQL")

    def sql(self, statement: str) -> bool:
        command = [program("psql"), "-X", "-c", statement, self._url("postgres")]
        return subprocess.run(command, capture_output=True, check=False).returncode == 0

    def new_database(self) -> str:
        """Its URL."""
        name = f"db{uuid.uuid4().hex}"
        assert self.sql(f"CREATE DATABASE {name}")
        return self._url(name)

    def signal_all(self, number: int) -> None:
        self.process.send_signal(number)
        for pid in children(self.process.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def stop(self) -> None:
        """As a crash would."""
        self.signal_all(signal.SIGCONT)
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self.folder)

    def _url(self, name: str) -> str:
        return f"postgresql://streamsv@{LOOPBACK}:{self.port}/{name}"


class Service:
    """`streamsv serve` in a process of its own, with AudioSocket and HTTP. Its data folder is that of the settings."""

    def __init__(self, folder: Path, *options: object, **settings: object) -> None:
        self.port, self.http_port, self.log = free_port(), free_port(), folder / f"{uuid.uuid4()}.log"
        listeners = ["--source", f"audiosocket={LOOPBACK}:{self.port}", "--http", f"{LOOPBACK}:{self.http_port}"]
        self._command = [sys.executable, "-m", "streamsv", "serve", *listeners, *map(str, options)]
        settings = {"tokens": f"ada:admin:{ADMIN},alan:agent:{AGENT}"} | settings
        self._environment = os.environ | {f"STREAMSV_{name.upper()}": str(value) for name, value in settings.items()}
        self.start()

    def start(self) -> None:
        with self.log.open("w") as log:
            self.process = subprocess.Popen(self._command, stderr=log, env=self._environment)
        self.logged("connected to the broker")
        found = re.findall(r"(\S+) is listening on [\d.]+:(\d+)", self.log.read_text())
        self.ports = {name: int(port) for name, port in found}

    def logged(self, text: str, times: int = 1) -> None:
        eventually(lambda: self.log.read_text().count(text) >= times or self.process.poll() is not None, text)
        assert self.log.read_text().count(text) >= times, self.log.read_text()

    def http(self, method: str, path: str, body: Any = None, token: str = ADMIN, **headers: str) -> tuple[int, Any]:
        with closing(HTTPConnection(LOOPBACK, self.http_port, timeout=150)) as connection:
            body = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, body, {"Authorization": f"Bearer {token}", **headers})
            response = connection.getresponse()
            is_json = "json" in response.getheader("Content-Type", "")
            return response.status, json.load(response) if is_json else response.read().decode()

    def stop(self) -> int:
        self.process.terminate()
        return self.process.wait(60)


class PgBouncer:
    """It pools by transaction, before a PostgreSQL server."""

    def __init__(self, postgres: Postgres) -> None:
        self.port = free_port()
        (postgres.folder / "users.txt").write_text('"streamsv" ""\n')
        lines = ["[databases]", f"* = host={LOOPBACK} port={postgres.port}", "[pgbouncer]", "unix_socket_dir ="]
        lines += [f"listen_addr = {LOOPBACK}", f"listen_port = {self.port}", "auth_type = trust"]
        lines += ["auth_file = users.txt", "pool_mode = transaction", "server_round_robin = 1"]
        (postgres.folder / "pgbouncer.ini").write_text("\n".join(lines))
        command = [program("pgbouncer"), "pgbouncer.ini"]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **postgres.as_owner)
        eventually(lambda: listening(self.port), "PgBouncer")

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()


class Relay:
    """Passes TCP connections on to a port, like a network that can be cut."""

    def __init__(self, target: int) -> None:
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port, self._target = self._listener.getsockname()[1], target
        self._sockets: list[socket.socket] = []
        self._is_cut = False
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self) -> None:
        self._is_cut = True
        for end in self._sockets:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def mend(self) -> None:
        self._is_cut = False

    def close(self) -> None:
        self.cut()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                if self._is_cut:
                    near.close()
                    continue
                self._sockets += [near, far := socket.create_connection((LOOPBACK, self._target))]
                for ends in (near, far), (far, near):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    @staticmethod
    def _copy(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError), source:
            while data := source.recv(65_536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)
