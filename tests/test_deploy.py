import asyncio
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from prometheus_client import REGISTRY

from streamsv import Client
from streamsv.service import metrics
from tests.support.peers import Dialler
from tests.support.servers import LOOPBACK, eventually, free_port, program
from tests.support.speech import speech

DEPLOY = Path(__file__).parents[1] / "deploy"


def test_the_alerts_and_the_dashboard_use_only_metrics_that_exist():
    assert metrics.exposition()
    known = {family.name for family in REGISTRY.collect()}
    text = (DEPLOY / "alerts.yml").read_text() + json.dumps(json.loads((DEPLOY / "grafana/dashboard.json").read_text()))
    used = {re.sub("_(total|sum|count|bucket)$", "", name) for name in re.findall(r"streamsv_\w+", text)}
    assert len(used) > 5
    assert used <= known


def test_haproxy_takes_its_configuration():
    addresses = dict.fromkeys(["LISTEN", "FIRST", "SECOND"], f"{LOOPBACK}:1")
    variables = addresses | {"FIRST_HTTP": "1", "SECOND_HTTP": "1", "PEERS": "127.0.0.1 127.0.0.2"}
    subprocess.run([program("haproxy"), "-c", "-f", DEPLOY / "haproxy.cfg"], env=variables, check=True)


def test_composes_broker_serves_its_workers_and_lets_a_desk_claim_but_not_enrol(serve, mosquitto, tmp_path):
    subprocess.run([shutil.copy(DEPLOY / "make-secrets", tmp_path)], check=True)
    secrets, port = tmp_path / "secrets", free_port()
    passwords = dict(line.split(":") for line in (secrets / "broker.passwords").read_text().split())
    subprocess.run([program("mosquitto_passwd"), "-U", secrets / "broker.passwords"], check=True)
    shutil.copy(DEPLOY / "mosquitto.acl", secrets)
    text = re.sub("/run/mosquitto|/mosquitto/data", str(secrets), (DEPLOY / "mosquitto.conf").read_text())
    mosquitto.stop()
    mosquitto.settings.write_text(text.replace("8883", f"{port} {LOOPBACK}") + "user root\n")
    mosquitto.port = port
    mosquitto.start()
    urls = {
        user: f"mqtts://{user}:{word}@{LOOPBACK}:{port}?ca={secrets}/broker.pem" for user, word in passwords.items()
    }
    first, second = (serve("--mqtt", urls["streamsv"]) for _ in range(2))
    line = Dialler(second.port).say(speech("linda"))
    first.http("POST", f"/v1/calls/{line.id}/claim", {"speaker": "linda"})
    eventually(lambda: first.http("GET", f"/v1/calls/{line.id}")[1].get("decision") == "accept")

    async def as_desk():
        async with Client(urls["desk"]) as client:
            assert (await client.claim(line.id, "nobody")).decision == "not_enrolled"
            with pytest.raises(TimeoutError):
                await client.enroll(line.id, "mallory", challenge=pytest.fail, seconds=1)

    asyncio.run(as_desk())


def test_pods_stay_in_the_service_while_the_broker_is_away(serve, mosquitto):
    path = re.search(r"readinessProbe:.*?path: ([\w/]+)", (DEPLOY / "kubernetes.yaml").read_text(), re.DOTALL)[1]
    service = serve(drain_seconds=60)
    line = Dialler(service.port)
    mosquitto.stop()
    eventually(lambda: service.http("GET", "/readyz")[0] == 503)
    assert service.http("GET", path)[0] == 200
    service.process.terminate()
    eventually(lambda: service.http("GET", path)[0] == 503)
    line.hang_up()
