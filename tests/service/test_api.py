import json
import select
import ssl
from contextlib import ExitStack, closing
from http.client import HTTPSConnection
from socket import create_connection
from urllib.parse import quote

import numpy as np
import openapi_spec_validator
import pytest
from websockets.sync.client import connect

from streamsv.errors import InputError
from streamsv.service.http.openapi import openapi
from streamsv.service.http.tokens import Tokens
from streamsv.settings import Settings
from tests.support.peers import Dialler, certificate
from tests.support.platforms import encoded
from tests.support.servers import AGENT, LOOPBACK, eventually
from tests.support.speech import digits, path_of, speech

ODD = "a/b {c}?#%2F <é>"


def wav(voice, kind="call"):
    return path_of(voice, kind).read_bytes()


def test_the_document_is_valid_openapi():
    openapi_spec_validator.validate(openapi())
    assert "/v1/speakers/{speaker}/verify" in openapi()["paths"]


def test_every_route_needs_a_token_and_an_agent_can_change_no_voice(serve):
    service, allowed = serve(), set()
    for path, operations in service.http("GET", "/openapi.json", token="")[1]["paths"].items():
        for method in map(str.upper, operations if path.startswith("/v1") else []):
            url = path.format(speaker="linda", call="c", entry="e")
            assert service.http(method, url, token="", Origin="https://elsewhere.example")[0] == 401
            if service.http(method, url, token=AGENT)[0] != 403:
                allowed.add(f"{method} {url}")
    assert allowed == {
        *("GET /v1/calls", "GET /v1/calls/c", "POST /v1/calls/c/claim"),
        *("GET /v1/speakers/linda", "POST /v1/speakers/linda/verify"),
    }
    for token, kind, cause in (("guess", "claim", "token"), (AGENT, "enroll", "administrator")):
        with connect(f"ws://{LOOPBACK}:{service.http_port}/v1/microphone", proxy=None) as socket:
            socket.send(json.dumps({"token": token, "kind": kind, "request": {"speaker": "x"}, "rate": 8000}))
            assert cause in json.loads(socket.recv())["error"]


def test_with_no_tokens_set_one_is_made_and_kept(serve, tmp_path):
    service, file = serve(tokens=""), tmp_path / "data/admin.token"
    token = file.read_text().strip()
    assert [service.http("GET", "/v1/audit", token=given)[0] for given in (token, "")] == [200, 401]
    assert (file.stat().st_mode & 0o077, token in service.log.read_text()) == (0, False)
    assert Tokens(Settings(data=file.parent)).user(token).role == "admin"


@pytest.mark.parametrize("entry", ["hunter2-hunter2-hunter2", "a:root:hunter2-hunter2-hunter2", "a:admin:hunter2"])
def test_a_bad_token_is_refused_and_not_repeated(entry):
    with pytest.raises(InputError, match="NAME:admin:SECRET") as error:
        Tokens(Settings(tokens=(entry,)))
    assert "hunter2" not in str(error.value)


def test_a_speakers_life_by_upload(serve):
    http, url = serve().http, f"/v1/speakers/{quote(ODD, safe='')}"

    def decision(*request, **more):
        status, event = http("POST", *request, **more)
        return event["decision"] if status == 200 else status

    assert decision(f"{url}/enroll?consent=form+7", wav("john", "enrol")) == "enrolled"
    assert (http("GET", url)[1]["speaker"], http("GET", url)[1]["consent"]) == (ODD, "form 7")
    assert [decision(f"{url}/verify", wav(voice), AGENT) for voice in ("john", "linda")] == ["accept", "reject"]
    assert decision(f"{url}/verify?suffix=ulaw", encoded(speech("john"))) == "accept"
    said = "/v1/speakers/linda/verify?suffix=sln", digits("linda", "52610345").tobytes()
    assert [decision(*said, **{"Streamsv-Text": text}) for text in ("5261 0345", "14302651")] == ["accept", "reject"]
    assert [s["speaker"] for s in http("GET", "/v1/speakers?after=b&limit=1")[1]] == ["cori"]

    assert [http("DELETE", url)[0] for _ in range(2)] == [204, 404]
    assert http("PUT", f"{url}/opt-out")[0] == 204
    assert decision(f"{url}/enroll", wav("john", "enrol")) == "opted_out"
    assert (http("DELETE", f"{url}/opt-out")[0], http("GET", url)[0]) == (204, 404)
    trail = http("GET", f"/v1/audit?subject={quote(ODD)}")[1]
    assert [(r["actor"], r["outcome"]) for r in trail[-3:]] == [
        ("http:alan", "reject"), ("http:alan", "accept"), ("http:ada", "enrolled")
    ]  # fmt: skip
    assert http("GET", f"/v1/audit?subject={quote(ODD)}&before={trail[-2]['id']}")[1] == trail[-1:]


def test_bad_requests_are_named(serve):
    http = serve().http
    for expected, cause, *request, headers in [
        (400, "as audio", "POST", "/v1/speakers/linda/verify", b"dear sir", {}),
        (400, "empty", "POST", "/v1/speakers/new/enroll", b"", {}),
        (400, "digits", "POST", "/v1/speakers/linda/verify", b"", {"Streamsv-Text": "47x"}),
        (415, "form", "POST", "/v1/speakers/new/enroll", b"", {"Content-Type": "multipart/form-data; boundary=b"}),
        (413, "bytes", "PUT", "/v1/watchlist/a", None, {"Content-Length": "999999999"}),
        (400, "speaker", "POST", "/v1/calls/c/claim", {"text": "4711"}, {}),
        (413, "4096", "POST", "/v1/calls/c/claim", {"speaker": "x" * 5000}, {}),
        (400, "limit", "GET", "/v1/speakers?limit=0", None, {}),
        (400, "chalenge", "POST", "/v1/calls/c/claim", {"speaker": "x", "chalenge": True}, {}),
        (400, "challenge", "POST", "/v1/calls/c/claim?challenge=true", {"speaker": "x"}, {}),
        (400, "text", "POST", "/v1/speakers/linda/verify?text=4711", wav("linda"), {}),
        (400, "control", "GET", "/v1/speakers/%00", None, {}),
        (404, "Not Found", "GET", "/v1/nothing", None, {}),
    ]:
        status, answer = http(*request, **headers)
        assert (status, cause in answer["error"]) == (expected, True), answer


def test_an_earlier_accept_never_shows_as_the_answer_to_a_challenge(serve):
    service = serve()
    url = f"/v1/calls/{(line := Dialler(service.port).say(speech('linda'))).id}"
    service.http("POST", f"{url}/claim", {"speaker": "linda"})
    eventually(lambda: service.http("GET", url)[1].get("decision") == "accept")
    service.http("POST", f"{url}/claim", {"speaker": "linda", "challenge": True, "claim_id": "second"})
    assert [service.http("GET", url)[1][name] for name in ("decision", "claim_id")] == [None, "second"]
    line.say(digits("linda", eventually(lambda: service.http("GET", url)[1]["digits"])[::-1] + "00")).say(
        np.zeros(32_000)
    )
    eventually(lambda: service.http("GET", url)[1]["challenge"] == "failed")


def test_a_live_call_is_claimed_followed_and_caught_by_the_watchlist(serve, bus):
    service = serve()
    line = Dialler(service.port).say(speech("cori")[:48_000])

    def view():
        return service.http("GET", f"/v1/calls/{line.id}", token=AGENT)[1]

    assert service.http("POST", f"/v1/calls/{line.id.upper()}/claim", {"speaker": "cori"}, AGENT)[0] == 202
    eventually(lambda: view().get("decision") == "accept")
    assert sum(view()["handset_shares"].values()) == pytest.approx(1, abs=0.01)
    assert [service.http("PUT", "/v1/watchlist/case%209", wav("cori", "enrol"))[0] for _ in range(2)] == [201, 409]
    eventually(lambda: line.say(speech("cori")[:8000]) and view()["watchlist"])
    line.hang_up()
    assert (bus.decisions(line.id), bus.first(line.id, "watchlist")["entry"]) == (["accept", "revoked"], "case 9")
    eventually(
        lambda: {"hit", "revoked"} <= {r["outcome"] for r in service.http("GET", f"/v1/audit?call={line.id}")[1]}
    )
    metrics = service.http("GET", "/metrics", token="")[1].splitlines()
    assert {'streamsv_decisions_total{decision="accept"} 1.0', "streamsv_watchlist_hits_total 1.0"} <= set(metrics)
    assert service.http("GET", "/v1/calls")[1] == {"total": 0, "calls": [], "complete": True}


def test_a_call_that_has_ended_says_so(serve, bus):
    service = serve()
    url = f"/v1/calls/{(line := Dialler(service.port)).id}"
    bus.request(line.id, "claim", {"speaker": "linda"})
    eventually(lambda: line.say(speech("linda")[:40_000]) and service.http("GET", url)[1].get("verified"))
    line.hang_up()
    assert bus.first(line.id, "end")["verified"] == "linda"
    view = service.http("GET", url)[1]
    assert (view["ended"], view["verified"], view["requests"][0]["decision"]) == ("hangup", None, "accept")
    assert service.http("POST", f"{url}/enroll", {"speaker": "late"}) == (410, {"error": "the call has ended"})


def test_a_slow_upload_loses_its_place(serve):
    service = serve()
    head = f"POST /v1/speakers/linda/verify HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {AGENT}\r\n"
    with ExitStack() as stack:
        stalled = [stack.enter_context(create_connection((LOOPBACK, service.http_port), 60)) for _ in range(8)]
        for connection in stalled:
            connection.sendall(f"{head}Content-Length: 99999\r\n\r\nRIFF".encode())
        eventually(
            lambda: service.http("POST", "/v1/speakers/linda/verify", wav("linda"))[0] == 200 and answered(stalled)
        )
        assert [connection.recv(12) for connection in answered(stalled)] == [b"HTTP/1.1 408"]


def answered(connections):
    return select.select(connections, [], [], 0.1)[0]


def test_with_a_certificate_only_the_probes_answer_plain_http(serve, tmp_path):
    file, key = certificate(tmp_path)
    service = serve(tls_certificate=file, tls_key=key)
    assert {service.http("GET", path)[0] for path in ("/healthz", "/readyz", "/readyz/calls", "/metrics")} == {200}
    assert {service.http("GET", path)[0] for path in ("/", "/v1/calls", "/v1/microphone")} == {400}
    with closing(HTTPSConnection(LOOPBACK, service.http_port, context=ssl.create_default_context(cafile=file))) as tls:
        tls.request("GET", "/v1/calls", headers={"Authorization": f"Bearer {AGENT}"})
        assert tls.getresponse().status == 200
