"""tamis bench, tokenize, quantize and info."""

import json
import re
import struct

import pytest
from cli_support import EOS, VOCABULARY, WIDTH, assert_error, files_under, output_of


def test_bench_json(tamis, alphabet, device):
    arguments = ["-p", "4,8", "-n", 3, "-d", "0,5", "-r", 2, "-t", 1, "--device", device, "--json"]
    results = json.loads(output_of(tamis("bench", "-m", alphabet, *arguments)))
    assert [(result["test"], result["depth"]) for result in results] == [
        (test, depth) for depth in (0, 5) for test in ("pp4", "pp8", "tg3")
    ]
    for result in results:
        assert result["tokens_per_second"] > 0
        assert result["standard_deviation"] >= 0
        assert result["memory_allocated"] > 0
        assert result["device"].startswith(device)
        assert (result["gpu_memory_used"] is None) == (device == "cpu")
        assert (result["gigabytes_per_second"] is None) == result["test"].startswith("pp")

    weights = 2 * (VOCABULARY + 7 * WIDTH) * WIDTH + 4 * 3 * WIDTH
    cache = 2 * 2 * WIDTH * (6 + 7 + 8) / 3
    bytes_per_token = 1e9 * results[-1]["gigabytes_per_second"] / results[-1]["tokens_per_second"]
    assert bytes_per_token == pytest.approx(weights + cache, rel=0.002)


def test_bench_parallel(tamis, alphabet, device):
    arguments = ["-p", 4, "-n", 3, "-d", 130, "-r", 2, "--parallel", "1,5", "--device", device]
    results = json.loads(output_of(tamis("bench", alphabet, *arguments, "--json")))
    assert [(result["test"], result["sequences"]) for result in results] == [
        ("pp4", 1),
        ("tg3", 1),
        ("tg3", 5),
    ]
    assert results[0]["host_seconds_per_pass"] is None
    for result in results[1:]:
        assert result["host_seconds_per_pass"] > 0
        assert result["tokens_per_second"] * result["seconds_per_pass"] == pytest.approx(result["sequences"])

    header, *rows = output_of(tamis("bench", alphabet, *arguments)).decode().splitlines()
    assert header.split()[-3:] == ["sequences", "host", "us/pass"]
    assert [row.split()[-2] for row in rows] == ["1", "1", "5"]


def test_bench_table(tamis, alphabet, device):
    result = tamis("bench", alphabet, "-p", 0, "-n", 1, "-r", 1, "--device", device)
    header, row = output_of(result).decode().splitlines()
    assert header.split()[:3] == ["test", "depth", "tokens/s"]
    assert row.split()[:2] == ["tg1", "0"]
    assert float(row.split()[2]) > 0


def test_bench_synthetic_needs_no_file(tamis, device):
    arguments = ["-p", 0, "-n", 1, "-r", 1, "--device", device, "--json"]
    (result,) = json.loads(output_of(tamis("bench", "--synthetic", "llama-1b:Q4_K_M", *arguments)))
    assert result["test"] == "tg1"
    assert result["weight_bytes"] == pytest.approx(0.8e9, rel=0.02)


def test_bench_lists_the_synthetic_shapes(tamis):
    assert_error(tamis("bench", "--synthetic", "llama-9z:q4_k_m"), "llama-9z", "llama-8b", status=2)


@pytest.mark.parametrize(
    "text", [b"", b"a b\n", b"\xef\xbb\xbfa\r\n\0\xff", b"<|end|>", b"ab " * 50000], ids=len
)
def test_tokenize_takes_every_byte(tamis, alphabet, text):
    assert json.loads(output_of(tamis("tokenize", alphabet, stdin=text))) == list(text)


def test_tokenize_reads_control_tokens_on_request(tamis, alphabet):
    assert json.loads(output_of(tamis("tokenize", alphabet, "--parse-special", stdin=b"<|end|>"))) == [EOS]


@pytest.mark.parametrize(("name", "bos"), [("llama-spm", [1]), ("gpt-2", [])])
def test_tokenize_with_a_vocabulary_alone(tamis, outside_data, name, bos):
    model = outside_data(f"ggml-vocab-{name}.gguf")
    text = outside_data(f"{model.name}.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")[-2]
    ids = [int(word) for word in outside_data(f"{model.name}.out").read_text().splitlines()[-1].split()]
    assert json.loads(output_of(tamis("tokenize", "-m", model, "--no-bos", stdin=text))) == ids
    assert json.loads(output_of(tamis("tokenize", "-m", model, stdin=text))) == bos + ids


@pytest.mark.parametrize("source", ["folder", "gguf"])
def test_quantize(tamis, alphabet, tmp_path, device, source):
    result = tamis(
        "quantize", alphabet.parent if source == "folder" else alphabet, tmp_path / "q.gguf", "q8_0"
    )
    assert output_of(result) == b""
    assert files_under(tmp_path) == ["q.gguf"]
    assert b"\n  Q8_0 " in output_of(tamis("info", tmp_path / "q.gguf", "--device", "cpu"))
    assert output_of(tamis("run", tmp_path / "q.gguf", "-p", "t", "--device", device)) == b"uvwxyz"


def test_info_lists_the_devices(tamis):
    text = output_of(tamis("info", "-t", 3)).decode()
    assert re.findall(r"^\S+", text, re.MULTILINE)[:2] == ["cpu", "cuda:0"]
    assert re.search(r"threads +3\n", text)


def test_info_on_one_device(tamis, device):
    text = output_of(tamis("info", "--device", device.upper())).decode()
    assert re.findall(r"^[a-z]+", text, re.MULTILINE) == [device]
    assert re.search(r"kernels +\S", text)


def test_info_describes_a_model(tamis, alphabet):
    text = output_of(tamis("info", "-m", alphabet, "--device", "cpu")).decode()
    rows = dict(re.findall(r"^  (\S.*?)  +(.*)", text, re.MULTILINE))
    assert rows["architecture"] == "llama"
    assert rows["parameters"] == str((2 * VOCABULARY + 7 * WIDTH + 3) * WIDTH)
    assert (rows["layers"], rows["width"], rows["vocabulary"]) == ("1", "64", "258")
    assert (rows["F16"], rows["F32"]) == ("123 kB in 9", "768 B in 3")
    assert rows["cache"] == "256 B a token"
    quantized = output_of(tamis("info", alphabet, "--device", "cpu", "-ctk", "q8_0", "-ctv", "q4_0"))
    assert b" 104 B a token" in quantized


def test_info_escapes_a_files_strings(tamis, alphabet, tmp_path):
    # The new entry is 64 bytes, so that the weights stay aligned.
    entry = struct.pack("<Q12sIQ32s", 12, b"general.name", 8, 32, b"a\x1b[2J\n\xff".ljust(32, b"b"))
    model = alphabet.read_bytes().replace(b"general.name", b"general.nick")
    (count,) = struct.unpack_from("<Q", model, 16)
    (tmp_path / "named.gguf").write_bytes(model[:16] + struct.pack("<Q", count + 1) + entry + model[24:])
    assert rb"a\x1b[2J\x0a\xffbbb" in output_of(tamis("info", tmp_path / "named.gguf", "--device", "cpu"))


def test_quantizing_twice_works_with_a_warning(tamis, alphabet, tmp_path):
    once = tamis("quantize", alphabet, tmp_path / "once.gguf", "Q8_0")
    twice = tamis("quantize", tmp_path / "once.gguf", tmp_path / "twice.gguf", "Q4_0")
    assert b"twice" not in once.stderr.replace(bytes(tmp_path), b"")
    assert b"quality is lost twice" in twice.stderr
    assert output_of(tamis("run", tmp_path / "twice.gguf", "-p", "t", "--device", "cpu")) == b"uvwxyz"
