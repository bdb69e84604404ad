"""The code and the links of the README and docs/. docs/contributing.md has the rules for blocks."""

import importlib.util
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import hub_support
import pytest
from cli_support import alphabet_files, output_of, write_folder
from mpi_support import ENVIRONMENT, built_with_mpi
from server_support import Server, until

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FLAG = r"(?<![\w-])--?[a-zA-Z][\w-]*"
RELEASE_0_1 = ROOT / "tests/consumers/frozen-0.1/examples.md"
FENCED = re.compile(r"^```(\w*) *(.*)\n((?s:.*?))^```$", re.MULTILINE)


@dataclass
class Block:
    page: Path
    line: int
    tag: str
    code: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def page_name(page):
    return page.name


def blocks(language, *tags):
    """Those of the pages, and those of release 0.1 that the pages no longer have."""
    found = []
    for page in (*PAGES, RELEASE_0_1):
        text = page.read_text()
        for fence in FENCED.finditer(text):
            is_repeated = page == RELEASE_0_1 and fence[3] in (block.code for block in found)
            if fence[1] == language and fence[2] in tags and not is_repeated:
                found.append(Block(page, text.count("\n", 0, fence.start()) + 1, fence[2], fence[3]))
    return found


@pytest.fixture(scope="module")
def files(tamis, tmp_path_factory):
    """The files that blocks name."""
    np = pytest.importorskip("numpy")
    folder = tmp_path_factory.mktemp("files")
    source = alphabet_files(max_position_embeddings=512)
    chat = json.loads(source["tokenizer_config.json"]) | {"chat_template": "chatml"}
    (folder / "path/to").mkdir(parents=True)
    write_folder(folder / "path/to/folder", source | {"tokenizer_config.json": json.dumps(chat).encode()})
    output_of(tamis("quantize", folder / "path/to/folder", folder / "model.gguf", "Q8_0"))
    for name in ("big.gguf", "small.gguf"):
        (folder / name).symlink_to("model.gguf")
    for name in ("scores", "logits"):
        np.save(folder / name, np.linspace(-1, 1, 200, dtype=np.float32).reshape(2, 100))
    np.save(folder / "keys", np.arange(100, dtype=np.uint32)[::-1])
    (folder / "notes.txt").write_text("Some notes.\n")
    (folder / "wiki.test.raw").write_text("abcdefgh " * 200)
    (folder / "build").symlink_to(tamis.path.parent)
    return folder


@pytest.fixture(scope="module")
def hub(files, tamis, tmp_path_factory):
    with hub_support.serve(tamis, tmp_path_factory.mktemp("hub")) as server:
        server.repository = "HuggingFaceTB/SmolLM2-135M-Instruct"
        server.files = {path.name: path.read_bytes() for path in (files / "path/to/folder").iterdir()}
        yield server


@pytest.fixture
def run(files, hub, tamis, tmp_path):
    """Runs a command among a copy of those files."""
    shutil.copytree(files, tmp_path, symlinks=True, dirs_exist_ok=True)
    environment = tamis.environment | ENVIRONMENT | hub.environment
    environment["PATH"] = os.pathsep.join([str(tamis.path.parent), os.environ["PATH"]])
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)

    def succeed(*command, device="cpu"):
        env = environment | ({"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {})
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "timeout": 300}
        output_of(subprocess.run(command, cwd=tmp_path, env=env, check=False, **options))

    return succeed


def test_every_block_has_a_known_tag():
    known = {
        "c": ["", "compile-only", "excerpt"],
        "python": ["", "cuda", "client"],
        "sh": ["", "run", "server", "client"],
    }
    for page in PAGES:
        for language, tag, _ in FENCED.findall(page.read_text()):
            assert tag in known.get(language, [""]), page.name


def c_program(code):
    """Includes and functions come first in a block, and the rest is statements."""
    if "int main(" in code:
        return code
    head = re.match(r"(#include.*\n|static (?s:.*?)^}\n|\n)*", code, re.MULTILINE)[0]
    body = code.removeprefix(head)
    return f'#include "snippet.h"\n{head}static void snippet(void) {{\n{body}check(context);\n}}\n'


@pytest.mark.parametrize("block", blocks("c", "", "compile-only"), ids=str)
def test_c_block(block, run, tamis, tmp_path):
    build, compiler = tamis.path.parent, os.environ.get("CC", "cc")
    if "mpi.h>" in block.code:
        built_with_mpi(build / "tamis-mpisort")
        compiler = "mpicc"
    (tmp_path / "block.c").write_text(c_program(block.code))
    flags = ["-std=c11", "-Wall", "-Werror", "-Wno-unused", f"-I{ROOT}/include", f"-I{ROOT}/tests/docs"]
    run(compiler, *flags, "block.c", "-o", "block", f"-L{build}", f"-Wl,-rpath,{build}", "-ltamis")
    if block.tag != "compile-only":
        run("./block")


@pytest.mark.parametrize("block", blocks("c", "excerpt"), ids=str)
def test_excerpt_is_in_the_file_that_it_names(block):
    comment, code = block.code.split("\n", 1)
    assert code in (ROOT / comment.removeprefix("// ")).read_text()


@pytest.mark.parametrize(
    "page", sorted({block.page for block in blocks("python", "", "cuda")}), ids=page_name
)
def test_python_blocks(page, device, run):
    tags = ["", "cuda"] if device == "cuda" else [""]
    program = "\n".join(block.code for block in blocks("python", *tags) if block.page == page)
    for module in {"tamis", "torch", "cupy", "jax", "transformers"} & set(
        re.findall(r"^(?:import|from) (\w+)", program, re.MULTILINE)
    ):
        if not importlib.util.find_spec(module):
            pytest.skip(f"{module} is absent")
    run(sys.executable, "-c", program, device=device)


@pytest.mark.parametrize("block", blocks("sh", "run"), ids=str)
def test_shell_block(block, run, tamis):
    if "mpirun" in block.code:
        built_with_mpi(tamis.path.with_name("tamis-mpisort"))
    run("sh", "-ec", block.code)


@pytest.mark.parametrize("block", blocks("sh", "server"), ids=str)
def test_a_server_answers_the_clients_of_its_page(block, run, hub, tamis, tmp_path, monkeypatch):
    program, command, *flags = shlex.split(block.code, comments=True)
    assert (program, command) == ("tamis", "serve")
    clients = [(["sh", "-ec"], each) for each in blocks("sh", "client") if each.page == block.page]
    if clients and not shutil.which("curl"):
        pytest.skip("curl is absent")
    for each in blocks("python", "client"):
        if each.page == block.page:
            pytest.importorskip("openai")
            clients.append(([sys.executable, "-c"], each))
    monkeypatch.chdir(tmp_path)
    with Server(tamis.path, *flags, env=tamis.environment | hub.environment) as server:
        for interpreter, client in clients:
            run(*interpreter, client.code.replace("http://127.0.0.1:8080", server.url))
        until(lambda: server.metrics()["requests_finished_total"] == len(clients))


@pytest.fixture(scope="module")
def flags_of(tamis):
    """Each command's flags, and under "" those that llama.cpp's users may pass."""

    def suggested(*words):
        return re.findall(
            r"^\S+", output_of(tamis("completion", "--suggest", "--", *words)).decode(), re.MULTILINE
        )

    borrowed = re.findall(FLAG, (ROOT / "cli/llama_flags.c").read_text())
    return {command: set(suggested(command, "-")) for command in suggested("")} | {"": set(borrowed)}


def test_commands_that_are_not_run_name_what_exists(flags_of):
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for page in PAGES:
        spans = re.findall(r"`([^`\n]+)`", prose(page))
        lines = [line for block in blocks("sh", "") if block.page == page for line in block.code.splitlines()]
        for line in spans + lines:
            if words := re.match(r"make ([a-z][\w-]*)", line):
                assert words[1] in targets, (page.name, line)
            if words := re.match(r"(?:build/)?tamis ([a-z]+)([^#|]*)", line):
                assert words[1] in flags_of, (page.name, line)
                assert set(re.findall(FLAG, words[2])) <= flags_of[words[1]], (page.name, line)
            if words := re.match(r"build/bench/(\w+)", line):
                assert (ROOT / f"bench/{words[1]}.c").exists(), (page.name, line)
            if words := re.match(r"(bench|scripts)/\w+\.(py|sh)", line):
                assert (ROOT / words[0]).exists(), (page.name, line)


@pytest.mark.parametrize("name", ["command-line.md", "server.md", "from-llama-cpp.md", "speculation.md"])
def test_the_flags_of_a_page_exist(name, flags_of):
    spans = " ".join(re.findall(r"`(-[^`\n]+)`", prose(ROOT / "docs" / name)))
    assert set(re.findall(FLAG, spans.replace("_", "-"))) - set().union(*flags_of.values()) == set()


def prose(page):
    return FENCED.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_relative_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), path


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name}) |" not in prose(PAGES[0])] == []


@pytest.mark.parametrize("name", ["array.h", "sort.h", "topk.h", "sample.h", "matmul.h", "python.md"])
def test_writing_an_input_during_a_call_is_forbidden(name):
    folder = "docs" if name.endswith(".md") else "include/tamis"
    assert "no other thread or stream may write" in (ROOT / folder / name).read_text().lower()
