"""Help, versions and wrong usage."""

import re

import pytest
from cli_support import assert_error, output_of

COMMANDS = [
    "run",
    "chat",
    "serve",
    "perplexity",
    "bench",
    "quantize",
    "tokenize",
    "info",
    "sort",
    "argsort",
    "topk",
    "sample",
    "completion",
]


def test_version(tamis):
    assert re.fullmatch(rb"tamis \d+\.\d+\.\d+\n", output_of(tamis("--version")))


@pytest.mark.parametrize("command", COMMANDS)
def test_help(tamis, command):
    assert f"\n  {command} ".encode() in output_of(tamis("--help"))
    assert output_of(tamis(command, "--help")).startswith(f"usage: tamis {command} ".encode())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "name a command"),
        ("walk", "walk"),
        ("run", "name a model"),
        ("run m --colour", "--colour"),
        ("run m -p", "needs a value"),
        ("run m -p once upon", "quotes"),
        ("run -m m -p once upon", "quotes"),
        ("run m -p a -f b", "not both"),
        ("run m -n many", "many"),
        ("run m -n 3x", "3x"),
        ("run m -n -2", "-2"),
        ("run m -n 99999999999999999999", "whole number"),
        ("run m -c 16777217", "16777216"),
        ("run m -t 1025", "1024"),
        ("run m --ignore-eos=1", "no value"),
        ("run m --device tpu", "tpu"),
        ("run m --device cuda:", "cuda:N"),
        ("run m --device cuda:-1", "cuda:N"),
        ("run m --temp -0.1", "from 0 up"),
        ("run m --temp inf", "finite"),
        ("run m --temp 0,8", "0,8"),
        ("run m --temp=", "from 0 up"),
        ("run m --top-k -1", "from 0 to 2147483647"),
        ("run m --top-p 1.1", "from 0 to 1"),
        ("run m --top-p nan", "from 0 to 1"),
        ("run m --min-p -1", "from 0 to 1"),
        ("run m --repeat-penalty 0", "above 0"),
        ("run m --frequency-penalty 1e39", "finite"),
        ("run m --presence-penalty nan", "finite"),
        ("run m --repeat-last-n -2", "from -1 to 1048575"),
        ("run m --seed -2", "from 0 to 18446744073709551615"),
        ("run m -s 18446744073709551616", "from 0 to 18446744073709551615"),
        ("run m -l 15", "15+2"),
        ("run m -l 15+", "15+2"),
        ("run m -l -15+1", "15+2"),
        ("run m -l 15+nan", "15+2"),
        pytest.param("run m" + " -l 1+1" * 4096, "up to 4095 times", id="too many biases"),
        ("run m --stop=", "empty"),
        ("run m -b 0", "from 1 to 65536"),
        ("run m -ngl some", "all or auto"),
        ("run m -ngl -2", "all or auto"),
        *(
            (f"run m --vram={size}", "8GiB")
            for size in ["", "8", "G", "0G", "-1G", "8Gi", "8X", "1,5G", "nanG", "1e9T"]
        ),
        ("perplexity -f a", "name a model"),
        ("perplexity m", "-f FILE"),
        ("perplexity m -f a -c 2", "from 3"),
        ("perplexity m -f a --chunks 0", "nothing to score"),
        ("bench", "--synthetic"),
        ("bench m --synthetic llama-1b:q4_0", "either"),
        ("bench m -p 1,,2", "commas"),
        ("bench m -p 1,", "commas"),
        ("bench m -p " + ",".join("1" * 33), "up to 32"),
        ("bench m -p 0 -n 0", "nothing to time"),
        ("bench m --parallel 0", "from 1"),
        ("bench m --parallel 2 -n 0", "-n is 0"),
        ("bench m --parallel 2 --profile", "without --parallel"),
        ("bench m -r 0", "from 1"),
        ("quantize a b", "a type"),
        ("quantize a b Q9_9", "Q8_0"),
        ("tokenize", "name a model"),
        ("info a b", "too many"),
        ("completion", "bash, zsh or fish"),
        ("completion csh", "bash, zsh or fish"),
        ("sort -o b", "file to read"),
        ("sort a", "-o"),
        ("sort a b", "too many"),
        ("argsort a --descending", "-o"),
        ("argsort a -o b --device tpu", "tpu"),
        ("topk a -o b", "-k"),
        ("topk a -o b -k -1", "from 0"),
        ("topk a -k 1 --values b", "-o"),
        ("topk a -k 1 -o b --descending", "--descending"),
        ("sample a", "-o"),
        ("sample a -o b --top-p 2", "from 0 to 1"),
        ("sample a -o b --repeat-penalty 1.1", "no earlier tokens"),
        ("sample a -o b --presence-penalty 1", "no earlier tokens"),
    ],
)
def test_wrong_usage(tamis, arguments, cause):
    assert_error(tamis(*arguments.split()), cause, "--help", status=2)


def test_an_error_stays_on_one_line(tamis):
    assert_error(tamis("two\nlines\x1b[2J"), "two?lines?[2J", status=2)


@pytest.mark.parametrize("padding", range(4))
def test_an_excerpt_never_splits_a_character(tamis, padding):
    """The library cuts a long path from its start, and the command a long argument from its end."""
    for arguments in (["info", "𝄞/" * 200 + "x" * padding], ["x" * padding + "𝄞" * 3000]):
        assert "𝄞" in tamis(*arguments).stderr.decode()
