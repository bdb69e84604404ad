"""-hf, against a stand-in for Hugging Face on the loopback interface."""

import json
import os
import pty
import signal
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cli_support import alphabet_files, assert_error, files_under, output_of

REPOSITORY = "Owner/Tiny-1.0"
ENTRY = "huggingface/owner/tiny-1.0"
PROMPT = ["-p", "t", "--device", "cpu"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append((self.path, self.headers["Authorization"]))
        name = self.path.removeprefix(f"/{REPOSITORY}/resolve/main/").removeprefix("/storage/")
        if hub.redirects and not self.path.startswith("/storage/"):
            self.answer(302, Location=f"http://localhost:{hub.server_port}/storage/{name}")
        elif hub.status or name not in hub.files:
            self.answer(hub.status or 404)
        else:
            self.send_file(name, hub.files[name])

    def answer(self, status, length=0, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def send_file(self, name, content):
        hub, half = self.server, len(content) // 2
        self.answer(200, len(content))
        self.wfile.write(content[:half])
        if name == "model.safetensors":
            hub.halfway.set()
            hub.go_on.wait(60)
            if hub.hangs_up:
                return
        self.wfile.write(content[half:])

    def log_message(self, *arguments):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self, tamis, cache):
        super().__init__(("127.0.0.1", 0), Handler)
        self.tamis, self.cache = tamis, cache
        self.files, self.requests = alphabet_files(), []
        self.status, self.redirects, self.hangs_up = None, False, False
        self.halfway, self.go_on = threading.Event(), threading.Event()
        self.go_on.set()
        self.environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}/",
            "HF_TOKEN": "",
            "TAMIS_CACHE": str(cache),
            "no_proxy": "*",
        }

    def run(self, model=REPOSITORY, **environment):
        return self.tamis("run", "-hf", model, *PROMPT, env=self.environment | environment)

    def start(self, stderr=subprocess.PIPE):
        """Starts a run, and returns once some run is held halfway through the weights."""
        self.go_on.clear()
        arguments = [self.tamis.path, "run", "-hf", REPOSITORY, *PROMPT]
        environment = os.environ | self.environment
        process = subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE, stderr=stderr)
        assert self.halfway.wait(60)
        return process

    def handle_error(self, request, address):
        """Some tests end the client in mid-answer."""


@pytest.fixture
def hub(tamis, tmp_path):
    with Hub(tamis, tmp_path / "cache") as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.go_on.set()
        server.shutdown()


@pytest.fixture
def offline():
    """An endpoint that refuses connections: a port of our own, on which nothing listens."""
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{silent.getsockname()[1]}"


@pytest.mark.parametrize("sharded", [False, True])
def test_download_convert_and_run(hub, sharded):
    hub.files = alphabet_files(sharded)
    result = hub.run()
    assert output_of(result) == b"uvwxyz"
    assert b"downloaded config.json" in result.stderr
    assert b"\r" not in result.stderr
    assert files_under(hub.cache / ENTRY) == ["Q8_0.gguf", *sorted(f"source/{name}" for name in hub.files)]
    assert len(hub.requests) == len(set(hub.requests))


def test_a_cached_model_needs_no_network(hub, offline):
    output_of(hub.run())
    for name in (REPOSITORY, REPOSITORY.upper() + ":q8_0", REPOSITORY + ":f16"):
        assert output_of(hub.run(name, HF_ENDPOINT=offline)) == b"uvwxyz"
    assert sorted(path.name for path in hub.cache.rglob("*.gguf")) == ["F16.gguf", "Q8_0.gguf"]


def test_no_network(hub, offline):
    assert_error(hub.run(HF_ENDPOINT=offline), "no network", "-m")
    assert files_under(hub.cache) == []


@pytest.mark.parametrize(
    ("status", "advice"),
    [(401, "HF_TOKEN"), (403, "gated"), (404, "check the name"), (429, "few minutes"), (500, "try again")],
)
def test_a_refusal(hub, status, advice):
    hub.status = status
    assert_error(hub.run(), str(status), advice)
    assert files_under(hub.cache) == []


def test_the_token_stays_with_the_endpoint(hub):
    hub.redirects = True
    assert output_of(hub.run(HF_TOKEN="hf_example")) == b"uvwxyz"
    assert {(path.startswith("/storage/"), header) for path, header in hub.requests} == {
        (False, "Bearer hf_example"),
        (True, None),
    }


def test_a_token_with_a_line_break_is_not_sent(hub):
    assert_error(hub.run(HF_TOKEN="hf_example\r\n"), "HF_TOKEN")
    assert hub.requests == []


@pytest.mark.parametrize(
    "name",
    ["", "tiny", "a/", "/b", "a/b/c", "../b", "a/..", "a/b?c", "a/b c", "a/" + "b" * 300, "a/b:Q9", "a/b:"],
)
def test_a_bad_name_is_wrong_usage(hub, name):
    assert_error(hub.run(name), status=2)
    assert hub.requests == []


@pytest.mark.parametrize("shard", ["../x.safetensors", "x.safetensors?y", "", 7])
def test_a_shard_must_have_a_plain_name(hub, shard):
    hub.files["model.safetensors.index.json"] = json.dumps({"weight_map": {"a": shard}}).encode()
    assert_error(hub.run(), "plain file name", after_progress=True)
    assert hub.requests[-1][0].endswith("index.json")
    assert files_under(hub.cache) == []


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", b"<html>Sign in</html>", "not JSON"),
        ("model.safetensors", None, "safetensors weights"),
        ("model.safetensors", b"<html>Sign in</html>", "model.safetensors"),
    ],
)
def test_a_bad_repository_is_not_kept(hub, name, content, cause):
    hub.files = {key: value for key, value in (hub.files | {name: content}).items() if value}
    assert_error(hub.run(), cause, after_progress=True)
    assert files_under(hub.cache) == []


def test_an_unknown_architecture_is_refused_before_its_weights_are_fetched(hub):
    hub.files = alphabet_files(model_type="mamba", architectures=["MambaForCausalLM"])
    assert_error(hub.run(), "mamba", after_progress=True)
    assert len(hub.requests) == 1
    assert files_under(hub.cache) == []


def test_a_broken_connection_leaves_nothing(hub):
    hub.hangs_up = True
    assert_error(hub.run(), "model.safetensors", "try again", after_progress=True)
    assert files_under(hub.cache) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_download_is_never_taken_for_whole(hub, number):
    process = hub.start()
    process.send_signal(number)
    process.communicate(timeout=60)
    assert process.returncode == -number
    assert number == signal.SIGKILL or files_under(hub.cache) == []
    hub.go_on.set()
    assert output_of(hub.run()) == b"uvwxyz"
    assert sorted(path.name for path in (hub.cache / ENTRY).iterdir()) == ["Q8_0.gguf", "source"]


def test_two_processes_share_one_download(hub):
    first, second = hub.start(), hub.start()
    assert b"waiting for another process" in second.stderr.readline()
    hub.go_on.set()
    assert [process.communicate(timeout=60)[0] for process in (first, second)] == [b"uvwxyz"] * 2
    assert len(hub.requests) == len(set(hub.requests))


def test_a_terminal_gets_a_progress_bar(hub):
    ours, theirs = pty.openpty()
    process = hub.start(stderr=theirs)
    os.close(theirs)
    shown = b""
    while b"downloading model.safetensors [#########.........]" not in shown:
        shown += os.read(ours, 4096)
    hub.go_on.set()
    assert process.communicate(timeout=60)[0] == b"uvwxyz"
    os.close(ours)
