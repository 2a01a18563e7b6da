"""What a service talks to in the tests, all on loopback: real servers, a subscriber, and a telephone exchange."""

import json
import socket
import subprocess
import uuid
from contextlib import closing

import paho.mqtt.client as mqtt

from streamsv.settings import load_settings
from streamsv.store.audit import AuditEntry
from streamsv.store.store import Store
from tests.support.platforms import frame
from tests.support.servers import LOOPBACK, eventually, program


def open_store(folder):
    """Or the one that STREAMSV_DATABASE names."""
    return closing(Store(load_settings(data=folder)))


def save(store, name, voiceprint, model, actor="ada", **options):
    """Store a voiceprint with no checks. Unless told otherwise, it expects the speaker not to be enrolled."""
    record = store.audit.stamp(AuditEntry(actor, "enroll", name, "enrolled"))
    replacing = None if store.speakers.find(name) else store.speakers.version(name)
    store.speakers.save(name, voiceprint, model.bundle, **{"replacing": replacing, "record": record} | options)


def enrol(folder, model, voiceprints, *names):
    with open_store(folder) as store:
        for name in names:
            save(store, name, voiceprints[name], model)


def certificate(folder):
    """Self-signed, for loopback: its file and its key's."""
    files = folder / "certificate.pem", folder / "key.pem"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext"
    command = [program("openssl"), *options.split(), f"subjectAltName=IP:{LOOPBACK}", "-out", files[0]]
    subprocess.run([*command, "-keyout", files[1]], check=True, capture_output=True)
    return files


class Subscriber:
    def __init__(self, port, user=None, password=None, topic="streamsv/#"):
        self.heard, subscribed = [], []
        self._client = client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, uuid.uuid4().hex, clean_session=False)
        client.on_message = lambda _, __, message: self.heard.append((message.topic, message.payload))
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.username_pw_set(user, password)
        client.reconnect_delay_set(1, 1)
        client.connect(LOOPBACK, port)
        client.subscribe(topic, qos=1)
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
