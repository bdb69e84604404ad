"""tamis perplexity."""

import json
import math
import os
import pty
import random
import re
import signal
import statistics
import struct
import subprocess

import pytest
from cli_support import CONTEXT, WIDTH, assert_error, output_of, successor, tensors

# Runs of the alphabet, which its model predicts, between breaks that it does not.
TEXT = b"".join(random.Random(1).choices([b"abc", b"mnopq", b"\n", b"0123", "é".encode()], k=40)) + b"."


def losses(text, context):
    """Of the tokens that llama.cpp scores. In the alphabet model each depends only on the token before."""
    weights = tensors(successor)
    embeddings, output = (
        [values[at : at + WIDTH] for at in range(0, len(values), WIDTH)]
        for _, values in (weights["model.embed_tokens.weight"], weights["lm_head.weight"])
    )
    logits = {
        token: [sum(map(float.__mul__, row, embeddings[token])) / math.sqrt(1 + 1e-5) for row in output]
        for token in set(text)
    }
    return [
        math.log(sum(map(math.exp, logits[text[at - 1]]))) - logits[text[at - 1]][text[at]]
        for at in range(len(text) // context * context)
        if at % context > context // 2
    ]


@pytest.fixture
def score(tamis, alphabet):
    def run(*arguments, text=TEXT, model=alphabet, device="cpu"):
        return tamis("perplexity", model, "-f", "-", "--device", device, "-t", 1, *arguments, stdin=text)

    return run


@pytest.fixture
def with_norms(alphabet, tmp_path):
    """The alphabet model with another value in place of its norms' ones."""

    def make(value):
        ones, others = (struct.pack("<f", x) * WIDTH for x in (1, value))
        (tmp_path / "changed.gguf").write_bytes(alphabet.read_bytes().replace(ones, others))
        return tmp_path / "changed.gguf"

    return make


@pytest.mark.parametrize(
    ("context", "arguments", "chunks"),
    [
        (3, [], len(TEXT) // 3),
        (7, ["--chunks", 5], 5),
        (32, ["--chunks", 1000], len(TEXT) // 32),
        (32, ["--chunks", -1, "-b", 5], len(TEXT) // 32),
        (len(TEXT), [], 1),
    ],
)
def test_the_second_half_of_each_whole_chunk_is_scored(score, device, context, arguments, chunks):
    result = json.loads(output_of(score("-c", context, "--json", *arguments, device=device)))
    expected = losses(TEXT[: chunks * context], context)
    perplexity = math.exp(statistics.fmean(expected))
    assert (result["chunks"], result["context"], result["tokens"]) == (chunks, context, len(expected))
    assert result["perplexity"] == pytest.approx(perplexity, rel=1e-3)
    error = perplexity * statistics.stdev(expected) / math.sqrt(len(expected))
    assert result["standard_error"] == pytest.approx(error, rel=1e-3)
    assert result["seconds_per_pass"] > 0


def test_stories260k_gives_llama_cpps_figure(tamis, outside_data, device):
    files = ["-m", outside_data("stories260K.gguf"), "-f", outside_data("wiki.test.raw")]
    result = tamis("perplexity", *files, "--chunks", 8, "--device", device)
    line = re.fullmatch(rb"perplexity: ([\d.]+) \+/- [\d.]+\n", output_of(result))
    assert float(line[1]) == pytest.approx(114.624, rel=0.002)
    assert re.search(rb"\nperplexity [\d.]+: 1/8, \S+ s a pass, \d+:\d\d:\d\d left\n", result.stderr)
    assert b"scored: 2040 tokens" in result.stderr
    assert not re.search(rb"[\r\x1b]", result.stderr)


@pytest.fixture(scope="module")
def smollm2_by_llama_cpp(tamis, smollm2, llama_cpp, outside_data, tmp_path_factory):
    """Arguments that both programs take, and llama.cpp's perplexity and standard error.

    It is F16, since with block weights the programs' roundings take many chunks to average out.
    """
    program = llama_cpp("llama-perplexity")
    model = tmp_path_factory.mktemp("smollm2") / "f16.gguf"
    text = model.with_name("text.txt")
    text.write_bytes(b"\n".join(outside_data("wiki.test.raw").read_bytes().split(b"\n")[:40]))
    output_of(tamis("quantize", smollm2, model, "F16"))
    arguments = ["-m", model, "-f", text, "-c", "256", "--chunks", "2"]
    theirs = subprocess.run([program, *arguments], capture_output=True, check=True, timeout=600)
    figures = re.search(rb"PPL = ([\d.]+) \+/- ([\d.]+)", theirs.stdout + theirs.stderr)
    yield arguments, float(figures[1]), float(figures[2])
    model.unlink()


def test_smollm2_agrees_with_llama_cpp(tamis, device, smollm2_by_llama_cpp):
    arguments, perplexity, error = smollm2_by_llama_cpp
    result = json.loads(output_of(tamis("perplexity", *arguments, "--device", device, "--json")))
    assert result["perplexity"] == pytest.approx(perplexity, rel=0.005)
    assert result["standard_error"] == pytest.approx(error, rel=0.01)


@pytest.mark.parametrize(
    "text", [TEXT + b"\n", b"\xef\xbb\xbf" + TEXT, TEXT.replace(b"\n", b"\r\n") + b"\r\n"], ids=len
)
def test_a_text_reads_the_same_however_it_was_saved(score, text):
    result = score("-c", 16, text=text)
    assert output_of(result) == output_of(score("-c", 16))
    assert f"text: {len(TEXT)} tokens".encode() in result.stderr


@pytest.mark.parametrize("command", ["perplexity", "run"])
@pytest.mark.parametrize(
    ("encoding", "cause"),
    [
        ("utf-16", "UTF-16"),
        ("utf-16-le", "UTF-16"),
        ("utf-16-be", "UTF-16"),
        ("utf-32", "UTF-32"),
        ("latin-1", "line 2 holds the byte 0xe9"),
        ("cp850", "another encoding"),
        ("gbk", "another encoding"),
    ],
)
def test_another_encoding_is_named(tamis, alphabet, tmp_path, command, encoding, cause):
    (tmp_path / "text.txt").write_text("un\ncafé", encoding=encoding)
    result = tamis(command, alphabet, "-f", tmp_path / "text.txt")
    assert_error(result, "text.txt", cause, "save it as UTF-8")


def test_too_little_text(score):
    assert_error(score("--json"), "too little text", f"it has {len(TEXT)};", "512 tokens", "smaller -c")
    assert_error(score("-c", 8, text=b"abcdefg\n"), "standard input", "it has 7;")
    assert_error(score(text=b""), "too little text", "it has 0;")


@pytest.mark.parametrize("context", [CONTEXT, CONTEXT + 1])
def test_a_chunk_beyond_the_trained_context_warns(score, context):
    result = score("-c", context, text=TEXT * 2)
    assert output_of(result).startswith(b"perplexity: ")
    assert (b"was trained for" in result.stderr) == (context > CONTEXT)


def test_one_token_has_no_standard_error(score):
    assert output_of(score("-c", 3, text=b"abc")) == b"perplexity: 1.0000\n"
    assert json.loads(output_of(score("-c", 3, "--json", text=b"abc")))["standard_error"] is None


def test_an_infinite_perplexity_is_null_in_json(score, with_norms, device):
    model = with_norms(1000)
    assert output_of(score("-c", 32, model=model, device=device)) == b"perplexity: inf\n"
    result = json.loads(output_of(score("-c", 32, "--json", model=model, device=device)))
    assert (result["perplexity"], result["standard_error"]) == (None, None)


def test_nan_logits_are_a_failure(score, with_norms, device):
    result = score("-c", 32, "--json", model=with_norms(math.nan), device=device)
    assert (result.returncode, result.stdout) == (1, b"")
    assert re.match(rb"tamis: .*NaN", result.stderr.splitlines()[-1])


def test_a_terminal_gets_a_bar_and_ctrl_c_leaves_no_result(tamis, alphabet, tmp_path):
    (tmp_path / "long.txt").write_bytes(TEXT * 10000)
    arguments = [
        tamis.path,
        "perplexity",
        alphabet,
        "-f",
        tmp_path / "long.txt",
        "--device",
        "cpu",
        "-t",
        "1",
    ]
    ours, theirs = pty.openpty()
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while b" left" not in shown:
            shown += os.read(ours, 1000)
        process.send_signal(signal.SIGINT)
        assert process.stdout.read() == b""
    os.close(ours)
    assert process.returncode == -signal.SIGINT
    line = shown.split(b"\r\x1b[K")[1]
    assert re.fullmatch(rb"perplexity \S+ \[\.+\] 1/\d+, \S+ s a pass, [\d:]+ left", line)
    assert len(line) < 80
