"""A stand-in for Hugging Face on the loopback interface."""

import contextlib
import hashlib
import json
import os
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from cli_support import EOS, alphabet_files

REPOSITORY = "Owner/Tiny-1.0"
ENTRY = "huggingface/owner/tiny-1.0"
PROMPT = ["-p", "t", "--device", "cpu"]
FILES = f"/{REPOSITORY}/resolve/main/"
API = f"/api/models/{REPOSITORY}"
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize {}\n"
UNSET = [
    "HF_HUB_CACHE",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN",
    "HF_HUB_DISABLE_PROGRESS_BARS",
    "HF_HUB_OFFLINE",
    "HUGGINGFACE_HUB_CACHE",
    "HUGGING_FACE_HUB_TOKEN",
    "TRANSFORMERS_OFFLINE",
]


def digest(content):
    return hashlib.sha256(content).hexdigest()


def backwards_files(sharded=False):
    """Another model of the same shape, which answers t with srq."""
    return alphabet_files(sharded, follow=lambda token: EOS if token == ord("q") else max(token - 1, 0))


def damage(content):
    """Zeroes up to 64 KiB in the second half, and keeps the size."""
    start = len(content) // 2
    zeros = min(1 << 16, len(content) - start)
    return content[:start] + bytes(zeros) + content[start + zeros :]


def is_large(name):
    return name.lower().endswith((".gguf", ".safetensors"))


def blob_name(name, content):
    """The hash that names a file: SHA-256 for one that Git holds only a pointer to, and else Git's own."""
    return (
        digest(content)
        if is_large(name)
        else hashlib.sha1(b"blob %d\0%s" % (len(content), content)).hexdigest()
    )


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append((self.path, self.headers))
        files, api = f"/{hub.repository}/resolve/{hub.revision}/", f"/api/models/{hub.repository}"
        name = unquote(self.path.removeprefix(files).removeprefix("/storage/"))
        hub.times.append(time.monotonic())
        if hub.faults and self.path.startswith(hub.refused):
            status, headers = hub.faults.pop(0)
            if status:
                self.answer(status, b"refused", **headers)
        elif hub.expired and self.headers["Authorization"] == f"Bearer {hub.expired}":
            self.answer(401, **{"X-Error-Message": "Invalid credentials in Authorization header"})
        elif hub.refusal and self.path.startswith(hub.refused):
            self.answer(hub.refusal[0], b"refused", **hub.refusal[1])
        elif self.path.startswith(api):
            self.send_listing(self.path.removeprefix(api))
        elif hub.storage and self.path.startswith(FILES):
            linked = f'"{digest(hub.files[name])}"' if hub.linked_tags and name in hub.files else None
            location = f"{hub.storage}/storage/{self.path.removeprefix(FILES)}"
            self.answer(302, b"moved", Location=location, **{"X-Linked-Etag": linked})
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
        files = [hub.describe(name, content) for name, content in hub.files.items()]
        tree = f"/tree/{hub.revision}?recursive=true"
        description = "?blobs=true" if hub.revision == "main" else f"/revision/{hub.revision}?blobs=true"
        if query.startswith("/tree/") and not query.startswith(tree):
            self.answer(404, **{"X-Error-Code": "RevisionNotFound"})
        elif hub.listing == "tree" and query.startswith(tree):
            start = int(query.partition("cursor=")[2] or 0)
            end = start + hub.page_length
            link = f'<{hub.pages or hub.url}{API}{tree}&cursor={end}>; rel="next"'
            self.answer(200, json.dumps(files[start:end]).encode(), Link=link if end < len(files) else None)
        elif hub.listing == "blobs" and query == description:
            siblings = [
                {"rfilename": file["path"], "size": file["size"], "blobId": file["oid"]}
                | ({"lfs": {"sha256": file["lfs"]["oid"]}} if "lfs" in file else {})
                for file in files
            ]
            self.answer(200, json.dumps({"siblings": siblings}).encode())
        elif hub.listing == "siblings" and query == description:
            self.answer(200, json.dumps({"siblings": [{"rfilename": name} for name in hub.files]}).encode())
        elif hub.listing == "page":
            self.answer(200, b"<html>Welcome</html>")
        else:
            self.answer(404)

    def send_file(self, name, content):
        hub = self.server
        tag = f'"{digest(content)}"' if hub.tags else None
        headers, first = {"ETag": tag}, 0
        content = hub.damaged.get(name, content)
        current = hub.ranges == "always" or self.headers["If-Range"] in (None, tag)
        if hub.ranges and self.headers["Range"] and current:
            first = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            if first >= len(content):
                return self.answer(416)
            first -= hub.ranges == "misplaced"
            headers["Content-Range"] = f"bytes {first}-{len(content) - 1}/{len(content)}"
        self.begin(206 if first else 200, len(content) - first if hub.lengths else None, headers)
        half = max(first, len(content) // 2) if name == hub.slow_file else first
        if name == hub.slow_file and hub.stride:
            half = min(first + hub.stride, len(content))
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
        self.repository, self.files, self.requests, self.sent = REPOSITORY, alphabet_files(), [], {}
        self.listing, self.page_length, self.sizes = "tree", 1000, {}
        self.storage, self.pages = None, None  # where files and further pages of the listing are
        self.refusal, self.refused = None, "/"  # a status with its headers, for paths that start so
        self.tags, self.ranges, self.lengths = True, True, True
        self.slow_file, self.hang_ups, self.after_hang_up = "model.safetensors", 0, lambda: None
        self.linked_tags = False  # whether a redirect gives the file's hash
        self.stride = 0  # if not 0, the slow file is held after so many bytes of each answer, and not halfway
        self.faults = []  # refusals that each happen once; a status of None hangs up
        self.damaged = {}  # what is sent in place of a file
        self.revision, self.hashes, self.expired, self.times = "main", True, None, []
        self.halfway, self.go_on = threading.Event(), threading.Event()
        self.go_on.set()
        self.environment = {
            "HF_ENDPOINT": f"{self.url}/",
            "HF_HOME": str(self.home),
            "HF_TOKEN": "",
            "HF_TOKEN_PATH": "",
            "TAMIS_CACHE": str(self.cache),
            "TAMIS_DOWNLOAD_RETRIES": "0",
            "no_proxy": "*",
        } | dict.fromkeys(UNSET, "")

    def describe(self, name, content):
        file = {"type": "file", "path": name, "size": self.sizes.get(name, len(content))}
        if not self.hashes:
            return file | {"oid": f"version-{digest(content)}"}
        if is_large(name):
            pointer = POINTER.format(digest(content), len(content))
            return file | {"oid": blob_name("", pointer.encode()), "lfs": {"oid": digest(content)}}
        return file | {"oid": blob_name(name, content)}

    def command(self, *arguments, **environment):
        return self.tamis(*arguments, env=self.environment | environment)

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
