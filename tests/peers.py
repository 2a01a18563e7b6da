"""What a service talks to in the tests, all on loopback: Mosquitto, a subscriber, and a telephone exchange."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import paho.mqtt.client as mqtt
import pytest

from tools.platforms import frame

LOOPBACK = "127.0.0.1"


def free_port():
    with socket.create_server((LOOPBACK, 0)) as probe:
        return probe.getsockname()[1]


def eventually(find, what="it"):
    """The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + 90
    while not (found := find()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def program(name):
    """Skips the test if it is not installed."""
    folders = [os.environ["PATH"], "/usr/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(f"needs {name}")


def certificate(folder):
    """Self-signed, for loopback: its file and its key's."""
    files = folder / "certificate.pem", folder / "key.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    command = [program("openssl"), *options.split(), f"subjectAltName=IP:{LOOPBACK}", "-out", files[0]]
    subprocess.run([*command, "-keyout", files[1]], check=True, capture_output=True)
    return files


class Mosquitto:
    """Its subscribers' sessions outlive a restart."""

    def __init__(self, folder):
        self.port = free_port()
        self.url = f"mqtt://{LOOPBACK}:{self.port}"
        self.settings = settings = folder / "mosquitto.conf"
        lines = ["user root", "allow_anonymous true", "persistence true", f"persistence_location {folder}/"]
        settings.write_text("\n".join([f"listener {self.port} {LOOPBACK}", *lines, ""]))
        self._command = [program("mosquitto"), "-c", settings]

    def start(self):
        self._process = subprocess.Popen(self._command, stderr=subprocess.DEVNULL)
        eventually(lambda: listening(self.port), "Mosquitto")

    def stop(self):
        self._process.terminate()
        self._process.wait()


class Subscriber:
    def __init__(self, port, user=None):
        self.heard, subscribed = [], []
        self._client = client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, uuid.uuid4().hex, clean_session=False)
        client.on_message = lambda _, __, message: self.heard.append((message.topic, message.payload))
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.username_pw_set(user)
        client.reconnect_delay_set(1, 1)
        client.connect(LOOPBACK, port)
        client.subscribe("streamsv/#", qos=1)
        client.loop_start()
        eventually(lambda: subscribed, "the subscription")

    def request(self, call, kind, payload, retain=False):
        payload = json.dumps(payload) if isinstance(payload, dict) else payload
        self._client.publish(f"streamsv/v1/calls/{call}/{kind}", payload, qos=1, retain=retain).wait_for_publish(30)

    def events(self, call, kind):
        """Each once, though QoS 1 may repeat it."""
        found = [json.loads(payload) for topic, payload in self.heard if topic == f"streamsv/v1/calls/{call}/{kind}"]
        return list({event["id"]: event for event in found}.values())

    def first(self, call, kind):
        return eventually(lambda: self.events(call, kind), f"{kind} of {call}")[0]

    def decisions(self, call):
        """All of them, once the call has ended."""
        self.first(call, "end")
        return [event["decision"] for event in self.events(call, "decision")]

    def statuses(self):
        return [json.loads(payload) for topic, payload in self.heard if topic.endswith("/status")]

    def close(self):
        self._client.disconnect()
        self._client.loop_stop()


class Service:
    """`streamsv serve` in a process of its own."""

    def __init__(self, folder, *options):
        self.port, self.http_port, self.log = free_port(), free_port(), folder / f"{uuid.uuid4()}.log"
        listeners = ["--source", f"audiosocket={LOOPBACK}:{self.port}", "--http", f"{LOOPBACK}:{self.http_port}"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "streamsv", "serve", *listeners, *options], stderr=log
            )
        self.logged("connected to the broker")
        found = re.findall(r"(\S+) is listening on [\d.]+:(\d+)", self.log.read_text())
        self.ports = {name: int(port) for name, port in found}

    def logged(self, text):
        eventually(lambda: text in self.log.read_text() or self.process.poll() is not None, text)
        assert text in self.log.read_text()

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)


class Dialler:
    """One AudioSocket connection."""

    def __init__(self, port, call=None, named=True):
        self.id = str(call or uuid.uuid4())
        self.socket = socket.create_connection((LOOPBACK, port), timeout=90)
        if named:
            self.socket.sendall(frame(0x01, uuid.UUID(self.id).bytes))

    def say(self, samples, kind=0x10):
        audio = samples.astype("<i2").tobytes()
        self.socket.sendall(b"".join(frame(kind, audio[at : at + 320]) for at in range(0, len(audio), 320)))
        return self

    def wait_to_be_dropped(self):
        with self.socket:
            while self.socket.recv(4096):
                pass

    def hang_up(self):
        self.socket.shutdown(socket.SHUT_WR)
        self.wait_to_be_dropped()
