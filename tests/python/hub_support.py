"""A stand-in for Hugging Face on the loopback interface."""

import contextlib
import hashlib
import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from cli_support import alphabet_files

REPOSITORY = "Owner/Tiny-1.0"
ENTRY = "huggingface/owner/tiny-1.0"
PROMPT = ["-p", "t", "--device", "cpu"]
FILES = f"/{REPOSITORY}/resolve/main/"
API = f"/api/models/{REPOSITORY}"


def digest(content):
    return hashlib.sha256(content).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append((self.path, self.headers))
        name = unquote(self.path.removeprefix(FILES).removeprefix("/storage/"))
        if hub.refusal and self.path.startswith(hub.refused):
            self.answer(hub.refusal[0], b"refused", **hub.refusal[1])
        elif self.path.startswith(API):
            self.send_listing(self.path.removeprefix(API))
        elif hub.storage and self.path.startswith(FILES):
            self.answer(302, b"moved", Location=f"{hub.storage}/storage/{self.path.removeprefix(FILES)}")
        elif name in hub.files:
            self.send_file(name, hub.files[name])
        else:
            self.answer(404)

    def begin(self, status, length, headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()

    def answer(self, status, body=b"", **headers):
        self.begin(status, len(body), headers)
        self.wfile.write(body)

    def send_listing(self, query):
        hub = self.server
        files = [
            {"type": "file", "path": name, "size": hub.sizes.get(name, len(content)), "oid": digest(content)}
            for name, content in hub.files.items()
        ]
        if hub.listing == "tree" and query.startswith("/tree/main?recursive=true"):
            start = int(query.partition("cursor=")[2] or 0)
            end = start + hub.page_length
            link = f'<{hub.pages or hub.url}{API}/tree/main?recursive=true&cursor={end}>; rel="next"'
            self.answer(200, json.dumps(files[start:end]).encode(), Link=link if end < len(files) else None)
        elif hub.listing == "siblings" and query.startswith("?"):
            self.answer(200, json.dumps({"siblings": [{"rfilename": name} for name in hub.files]}).encode())
        elif hub.listing == "page":
            self.answer(200, b"<html>Welcome</html>")
        else:
            self.answer(404)

    def send_file(self, name, content):
        hub = self.server
        tag = f'"{digest(content)}"' if hub.tags else None
        headers, first = {"ETag": tag}, 0
        current = hub.ranges == "always" or self.headers["If-Range"] in (None, tag)
        if hub.ranges and self.headers["Range"] and current:
            first = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            if first >= len(content):
                return self.answer(416)
            first -= hub.ranges == "misplaced"
            headers["Content-Range"] = f"bytes {first}-{len(content) - 1}/{len(content)}"
        self.begin(206 if first else 200, len(content) - first if hub.lengths else None, headers)
        half = max(first, len(content) // 2) if name == hub.slow_file else first
        hub.sent[name] = hub.sent.get(name, 0) + half - first
        self.wfile.write(content[first:half])
        if name == hub.slow_file:
            hub.halfway.set()
            hub.go_on.wait(60)
            if hub.hang_ups:
                hub.hang_ups -= 1
                return hub.after_hang_up()
        hub.sent[name] += len(content) - half
        return self.wfile.write(content[half:])

    def log_message(self, *arguments):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self, tamis, folder, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.tamis, self.cache, self.home = tamis, folder / "cache", folder / "home"
        self.files, self.requests, self.sent = alphabet_files(), [], {}
        self.listing, self.page_length, self.sizes = "tree", 1000, {}
        self.storage, self.pages = None, None  # where files and further pages of the listing are
        self.refusal, self.refused = None, "/"  # a status with its headers, for paths that start so
        self.tags, self.ranges, self.lengths = True, True, True
        self.slow_file, self.hang_ups, self.after_hang_up = "model.safetensors", 0, lambda: None
        self.halfway, self.go_on = threading.Event(), threading.Event()
        self.go_on.set()
        self.environment = {
            "HF_ENDPOINT": f"{self.url}/",
            "HF_HOME": str(self.home),
            "HF_TOKEN": "",
            "HF_TOKEN_PATH": "",
            "TAMIS_CACHE": str(self.cache),
            "no_proxy": "*",
        }

    def run(self, model=REPOSITORY, **environment):
        return self.tamis("run", "-hf", model, *PROMPT, env=self.environment | environment)

    def start(self, stderr=subprocess.PIPE):
        """Starts a run, and returns once some run is held halfway through the slow file."""
        self.go_on.clear()
        arguments = [self.tamis.path, "run", "-hf", REPOSITORY, *PROMPT]
        environment = os.environ | self.environment
        process = subprocess.Popen(arguments, env=environment, stdout=subprocess.PIPE, stderr=stderr)
        assert self.halfway.wait(60)
        return process

    def fetched(self):
        return [unquote(path.removeprefix(FILES)) for path, _ in self.requests if path.startswith(FILES)]

    def tokens(self, start="/"):
        return {headers["Authorization"] for path, headers in self.requests if path.startswith(start)}

    def handle_error(self, request, address):
        """Some tests end the client in mid-answer."""


@contextlib.contextmanager
def serve(tamis, folder, tls=None):
    with Hub(tamis, folder, tls) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.go_on.set()
        server.shutdown()
