"""tamis run: the sampling flags, stop strings and whole characters."""

import re
import socket
import subprocess
from itertools import pairwise

import pytest
from cli_support import BOS, EOS, alphabet_files, assert_error, output_of, successor, write_folder

FLAT = ["--temp", 1000, "--top-k", 0, "--top-p", 1, "--min-p", 0, "--ignore-eos", "-n", 40]
# Hot enough for any token to follow any other, but three are far ahead of the rest.
THREE = [*FLAT, "-l", "65+100000", "-l", "66+99500", "-l", "67+99000"]
WORD = "é€😀".encode()


@pytest.fixture
def run(tamis, alphabet):
    return lambda *arguments, device="cpu": tamis("run", alphabet, "--device", device, "-t", 1, *arguments)


@pytest.fixture(scope="module")
def reciter(tamis, tmp_path_factory):
    """Writes a, WORD and b a byte at a time. From x it writes broken UTF-8, which ends within a character."""
    chains = [[BOS, *b"a", *WORD, *b"b", EOS], [*b"x\xe3\x81y\x85\xff\xf1\x90", EOS]]
    follows = {token: after for chain in chains for token, after in pairwise(chain)}
    files = alphabet_files(follow=lambda token: follows.get(token, successor(token)))
    folder = write_folder(tmp_path_factory.mktemp("reciter"), files)
    output_of(tamis("quantize", folder, folder / "reciter.gguf", "F16"))
    return folder / "reciter.gguf"


def test_a_picked_seed_repeats_the_text(run, device):
    picked = run(*FLAT, device=device)
    seed = int(re.search(rb"^seed: (\d+)$", picked.stderr, re.MULTILINE)[1])
    again = run(*FLAT, "--seed", seed, device=device)
    assert output_of(again) == output_of(picked)
    assert b"seed" not in again.stderr
    assert output_of(run(*FLAT, "-s", seed + 2**63)) != picked.stdout
    assert output_of(run(*FLAT, "-s", -1)) != picked.stdout


def test_the_defaults(tamis, outside_data):
    def story(*flags):
        model = outside_data("stories260K.gguf")
        return output_of(tamis("run", model, "-n", 200, "-s", 1, "--device", "cpu", "-t", 1, *flags))

    stated = "--temp 0.8 --top-k 40 --top-p 0.95 --min-p 0.05 --repeat-penalty 1"
    assert story() == story(*stated.split()) != story("--temp", 0)
    assert story("--repeat-penalty", 2) == story("--repeat-penalty", 2, "--repeat-last-n", 64) != story()


@pytest.mark.parametrize(
    ("flags", "letters"),
    [
        ("", b"ABC"),
        ("--top-k 2", b"AB"),
        ("--top-p 0.7", b"AB"),
        ("--min-p 0.5", b"AB"),
        ("--min-p 0.5 --temp-last", b"A"),
        ("--temp 0", b"A"),
        ("-l 65-inf", b"BC"),
        ("-l 65-60000 --logit-bias 65-40000", b"BC"),
        ("-l 67+inf", b"C"),
        ("-l 67+inf -l 67-inf", b"AB"),
    ],
)
def test_which_tokens_are_drawn(run, flags, letters):
    assert set(output_of(run(*THREE, "-s", 1, *flags.split()))) == set(letters)


@pytest.mark.parametrize(
    ("flags", "repeats"),
    [
        ("--repeat-penalty 100", False),
        ("--presence-penalty 100", False),
        ("--frequency-penalty 100", False),
        ("--presence-penalty 15", True),
        ("--frequency-penalty 15", False),
        ("--repeat-penalty 100 --repeat-last-n -1", False),
        ("--repeat-penalty 100 --repeat-last-n 0", True),
        ("--repeat-penalty 100 --repeat-last-n 3", True),
        ("--repeat-penalty 100 --repeat-last-n 4", False),
    ],
)
def test_penalties_keep_a_recent_token_away(run, flags, repeats):
    assert (output_of(run("-p", "bbbbbb--a", "-n", 1, "--temp", 0, *flags.split())) == b"b") == repeats


def test_every_flag_reaches_the_device(run, device):
    flags = "-s 7 --top-k 4 --top-p 0.99 --min-p 0.01 -l 68+99000 --frequency-penalty 900 --repeat-last-n 5"
    text = output_of(run(*THREE, *flags.split(), "--stop", "DDDD", device=device))
    assert set(text) == set(b"ABCD")
    assert text == output_of(run(*THREE, *flags.split(), "--stop", "DDDD"))


def test_a_bias_for_a_token_that_the_model_lacks(run):
    assert_error(run("-l", "258+1"), "from 0 to 257, not 258", status=2)


def test_banning_every_token_is_a_failure(run):
    result = run(*(f"-l={token}-inf" for token in range(EOS + 1)))
    assert (result.returncode, result.stdout) == (1, b"")
    assert b"every token is banned" in result.stderr.splitlines()[-1]


def test_penalties_that_overflow_are_named_as_the_cause(run):
    result = run("-p", "bba", "--repeat-penalty", 1e-40, "--frequency-penalty", 3e38)
    assert (result.returncode, result.stdout) == (1, b"")
    assert b"use smaller biases and penalties" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        ("--stop def", b"bc"),
        ("-r b", b""),
        ("--reverse-prompt ab -n 3", b"bcd"),
        ("--stop cdx --stop dex -n 6", b"bcdefg"),
        ("--stop cdx --stop de", b"bc"),
        ("--stop bcde --stop cd", b"b"),
        ("--stop e --stop cde", b"b"),
        ("--stop cde -n 3", b"bcd"),
        ("-p w --stop yz!", b"xyz"),
        ("-p w --stop z0 --ignore-eos", b"xy"),
        ("-p 0 --stop 1234567890123X --stop 34567890123456", b"12"),
    ],
)
def test_stop_strings(run, flags, text):
    result = run("-p", "a", "--temp", 0, *flags.split())
    assert output_of(result) == text
    assert b"full" not in result.stderr


@pytest.mark.parametrize(
    ("flags", "writes"),
    [
        ([], ["a", "é", "€", "😀", "b"]),
        (["--stop", "€😁"], ["a", "é", "€😀", "b"]),
        (["--stop", "😀"], ["a", "é", "€"]),
        (["-n", 5], ["a", "é"]),
        (["-p", "x"], [b"\xe3\x81y", b"\x85", b"\xff", b"\xf1\x90"]),
    ],
)
def test_no_write_splits_a_character(tamis, reciter, flags, writes):
    """A packet socket keeps the writes apart, which a pipe does not."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours:
        with theirs:
            arguments = [tamis.path, "run", reciter, "--device", "cpu", "--temp", "0", *map(str, flags)]
            subprocess.run(arguments, stdout=theirs, check=True, timeout=60)
        found = list(iter(lambda: ours.recv(100), b""))
    assert found == [text if isinstance(text, bytes) else text.encode() for text in writes]
