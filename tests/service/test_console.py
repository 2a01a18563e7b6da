"""The console, in Chromium, by keyboard. A file is the microphone."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.peers import Dialler, enrol
from tests.support.servers import ADMIN, LOOPBACK, chromium_options, eventually
from tests.support.speech import saved, speech

MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=90_000)


@pytest.fixture
def page(tmp_path):
    """Nothing may go wrong in it, nor be asked of another host."""
    microphone, faults = saved(tmp_path / "microphone.wav", speech("john", "enrol")), []
    fake = ["--use-fake-device-for-media-stream", "--use-fake-ui-for-media-stream"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            **chromium_options(*fake, f"--use-file-for-fake-audio-capture={microphone}")
        )
        page = browser.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: LOOPBACK in request.url or faults.append(request.url))
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        yield page
        browser.close()
    assert faults == []


def sign_in(page, service, token=ADMIN):
    page.goto(f"http://{LOOPBACK}:{service.http_port}/")
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type(f"{token}\n")


def press(page, name):
    """Tab to it, and press Enter."""
    for _ in range(40):
        if page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent") == name:
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    raise AssertionError(f"the keyboard cannot reach {name}")


def test_live_calls_speakers_and_history(serve, page, tmp_path, model, voiceprints):
    enrol(tmp_path / "data", model, {MARKUP: voiceprints["john"]}, MARKUP)
    service = serve()
    sign_in(page, service, "a guess")
    expect(page.get_by_role("alert")).to_contain_text("not known")
    sign_in(page, service)
    line = Dialler(service.port).say(speech("linda")[:12_000])
    service.http("POST", f"/v1/calls/{line.id}/claim", {"speaker": MARKUP})
    row = page.get_by_role("row").filter(has_text=line.id)
    expect(row).to_contain_text(re.compile(r"undecided.*unknown below.*<img src=x.*listening"))
    line.say(speech("linda")[12_000:])
    expect(row).to_contain_text("✖ reject")

    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Speakers")
    expect(page.get_by_role("cell", name=MARKUP, exact=True)).to_be_visible()
    press(page, f"Erase {MARKUP}")
    expect(page.get_by_role("row")).to_have_count(3)
    press(page, "History")
    expect(page.get_by_role("row").nth(1)).to_contain_text(f"http:adadelete{MARKUP}")


def test_enrolling_and_verifying_by_microphone(serve, page):
    sign_in(page, serve())
    press(page, "Microphone")
    page.get_by_label("Speaker").first.fill("john")
    press(page, "Enrol")
    expect(page.get_by_role("table")).to_contain_text(re.compile(r"[5-9]\d% enrolled"))
    press(page, "Hang up")
    expect(page.get_by_role("status")).to_have_text("✔ enrolled")
    press(page, "Verify")
    expect(page.get_by_role("status")).to_have_text("✔ accept")


def test_the_stream_plugins_snippet_works_in_a_page(serve, page, bus, tmp_path, model, voiceprints):
    enrol(tmp_path / "data", model, {"customer-17": voiceprints["john"]}, "customer-17")
    service = serve("--source", f"stream={LOOPBACK}:0")
    snippet = re.search(r"```js\n(.*?)```", (Path(__file__).parents[2] / "plugins/stream/README.md").read_text(), re.S)[
        1
    ]
    (tmp_path / "page").mkdir()
    with ThreadingHTTPServer((LOOPBACK, 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "page")) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page.goto(f"http://{LOOPBACK}:{site.server_port}/")
        site.shutdown()
    page.evaluate(f"async () => {{ {snippet.replace('9096', str(service.ports['stream']))} }}")
    (topic,) = eventually(lambda: [topic for topic, _ in bus.heard if topic.endswith("/decision")])
    assert bus.first(topic.split("/")[3], "decision")["decision"] == "accept"
