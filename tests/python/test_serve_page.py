"""The chat page, in Chromium."""

import json
import re
import shutil

import pytest
from browser_support import Browser
from server_support import MARKUP, until, user


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium")
    if not program:
        pytest.skip("chromium is absent: scripts/install-packages.sh server")
    with Browser(program, tmp_path_factory.mktemp("profile")) as running:
        yield running


def say(browser, text):
    browser.type("#message", text)
    browser.press_enter()
    until(lambda: browser.texts("#send"))


def last_request(browser):
    requests = [each["request"] for each in browser.reported("Network.requestWillBeSent")]
    return json.loads([each for each in requests if each["method"] == "POST"][-1]["postData"])


def test_a_conversation(browser, server):
    browser.open(server.url)
    until(lambda: browser.texts("#model") == ["scripted.gguf"])
    say(browser, "Is it sunny?")
    assert browser.texts(".text") == ["It is sunny."]
    assert re.fullmatch(r"7 tokens, [\d.]+ tokens/s", browser.texts("footer")[0])
    assert browser.texts(".reasoning") == []
    browser.click("summary")
    assert browser.texts(".reasoning") == ["Let me see."]

    say(browser, MARKUP + "%")
    assert (browser.texts(".user")[-1], browser.texts(".text")[-1]) == (MARKUP + "%", MARKUP)
    assert browser.evaluate("[window.ran, document.querySelector('main img, main script')]") == [None, None]
    earlier = {"role": "assistant", "content": "It is sunny.", "reasoning_content": "Let me see."}
    assert last_request(browser)["messages"] == [user("Is it sunny?"), earlier, user(MARKUP + "%")]

    browser.click("#clear")
    say(browser, "w")
    assert (browser.texts(".text"), last_request(browser)["messages"]) == (["xyz"], [user("w")])
    urls = [each["request"]["url"] for each in browser.reported("Network.requestWillBeSent")]
    assert all(url.startswith((server.url, "data:")) for url in urls)
    assert browser.reported("Runtime.exceptionThrown") == []


def test_stop_ends_an_answer_that_streams(browser, server):
    browser.open(server.url)
    cancelled = server.metrics()["requests_cancelled_total"]
    browser.type("#message", "0")
    browser.click("#send")
    until(lambda: browser.texts("footer")[0].endswith("tokens/s"))
    browser.click("#stop")
    until(lambda: browser.texts("footer") == ["Stopped"])
    assert browser.texts(".text")[0].startswith("12")
    until(lambda: server.metrics()["requests_cancelled_total"] == cancelled + 1)


def test_on_a_phone_a_refusal_and_the_controls_stay_in_sight(browser, serve):
    def is_in_sight(selector):
        return browser.evaluate(f"""(element => {{
            const box = element.getBoundingClientRect();
            return document.elementFromPoint(box.left + 9, box.bottom - 9) === element;
        }})(document.querySelector("{selector}"))""")

    browser.call(
        "Emulation.setDeviceMetricsOverride", width=360, height=560, deviceScaleFactor=1, mobile=True
    )
    with serve("-c", 1000) as server:
        browser.open(server.url)
        say(browser, "line\n" * 20 + "w")
        say(browser, "long " * 999)
        until(lambda: is_in_sight(".error"), 10)
        browser.click("#toggle")
        assert is_in_sight("#send")
    browser.call("Emulation.clearDeviceMetricsOverride")


def test_settings_and_a_key(browser, serve):
    with serve("--api-key", "key", "--api-prefix", "/llm") as server:
        browser.open(f"{server.url}/llm/")
        until(lambda: browser.texts("#settings"))
        say(browser, "a")
        assert "API key" in browser.texts(".error")[0]
        for name, value in {"key": "key", "system": "Recite.", "max_tokens": "3", "temperature": "0"}.items():
            browser.type(f"[name={name}]", value)
        say(browser, "")  # the message that failed is there again
        assert (browser.texts(".text"), browser.texts(".error")) == (["bcd"], [])
        assert "cut off" in browser.texts("footer")[0]
        messages = [{"role": "system", "content": "Recite."}, user("a")]
        assert last_request(browser) == {
            "messages": messages,
            "stream": True,
            "max_tokens": 3,
            "temperature": 0,
        }
        browser.open(f"{server.url}/llm/")
        say(browser, "p")
        assert browser.texts(".text") == ["qrs"]
