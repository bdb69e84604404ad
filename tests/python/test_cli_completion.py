"""tamis completion, and its scripts at the prompts of real shells."""

import os
import re
import shutil
import subprocess

import pytest
from cli_support import output_of
from test_cli_chat import Terminal


def suggestions(tamis, line):
    lines = output_of(tamis("completion", "--suggest", "--", *line.split(" "))).decode().splitlines()
    return [line.split("\t")[0] for line in lines]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("s", ["serve", "sort", "sample"]),
        ("--v", ["--version"]),
        ("run model.gguf --top", ["--top-k", "--top-p"]),
        ("serve --device ", ["cpu", "cuda"]),
        ("chat --think of", ["off"]),
        ("completion ", ["bash", "zsh", "fish"]),
        ("run ", []),
        ("run -m ", []),
        ("run -p --top", []),
        ("run --temperatures", []),
        ("walk --", []),
    ],
)
def test_suggestions(tamis, line, expected):
    assert suggestions(tamis, line) == expected


def test_every_command_suggests_the_flags_of_its_help(tamis):
    for command in suggestions(tamis, ""):
        forms = re.findall(
            r"^  (-[\w-]+(?:, -[\w-]+)*)", output_of(tamis(command, "-h")).decode(), re.MULTILINE
        )
        assert suggestions(tamis, f"{command} -") == ", ".join(forms).split(", ")


SHELLS = {
    "bash": (["--norc"], 'eval "$(tamis completion bash)"'),
    "zsh": (["-f"], 'autoload compinit; compinit -uD; bindkey -e; eval "$(tamis completion zsh)"'),
    "fish": (["--no-config", "--private"], "tamis completion fish | source"),
}
LINES = {
    "tamis ser\t--max-q\t": "tamis serve --max-queue",
    "tamis run --device cu\t": "tamis run --device cuda",
    "tamis run -m mod\t": "tamis run -m model.gguf",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_commands_flags_values_and_files(tamis, shell, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is absent")
    flags, setup = SHELLS[shell]
    (tmp_path / "model.gguf").touch()
    # Without this folder fish starts to parse every man page.
    (tmp_path / ".local/share/fish/generated_completions").mkdir(parents=True)
    environment = {"PATH": f"{tamis.path.parent}:{os.environ['PATH']}", "HOME": tmp_path, "TERM": "vt100"}
    ours, theirs = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(
        ["setsid", "--ctty", shell, *flags], env=environment, cwd=tmp_path, **streams
    ) as process:
        os.close(theirs)
        terminal = Terminal(ours, process)

        def enter(keys):
            """What the line prints, once the shell has made its next prompt."""
            os.write(ours, keys.encode() + b"\r")
            return re.search(rb"=(tamis .*)=\r\n", terminal.until(rb"(?s)=tamis .*=\r\n.*[#$%>] "))[
                1
            ].decode()

        try:
            terminal.until(rb"[#$%>] ")
            enter(f"{setup}; printf '=%s=\\n' 'tamis is ready'")
            for keys, completed in LINES.items():
                # Ctrl-A and Ctrl-E go to the line's ends, so that it is printed and not run.
                assert enter(f"{keys}\x01printf '=%s=\\n' '\x05'").strip() == completed
        finally:
            process.kill()
            os.close(ours)
