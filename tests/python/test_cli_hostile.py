"""Files that are made to exhaust memory, or to drive a terminal."""

import json
import os
import struct
import subprocess
import sys

import pytest
from cli_support import BOS, EOS, alphabet_files, assert_error, output_of, tokenizer, write_folder

MIB = 1 << 20
INT32, STRING, ARRAY = 5, 8, 9
CONTROL = 3
# A child's peak memory starts at that of its parent, so a small process starts the command.
MEASURE = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[2:])
open(sys.argv[1], "w").write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
sys.exit(status)
"""


def run_within(most_bytes, tamis, folder, arguments):
    command = [sys.executable, "-c", MEASURE, "peak", tamis.path, *arguments]
    result = subprocess.run(command, cwd=folder, env=tamis.environment, capture_output=True, check=False)
    if b"libasan" not in tamis.path.read_bytes():
        assert int((folder / "peak").read_text()) * 1024 < most_bytes
    return result


def assert_refused_cheaply(tamis, folder, arguments, *words):
    assert_error(run_within(200e6, tamis, folder, arguments), *words)


def string(text):
    return struct.pack("<Q", len(text)) + text


def entry(key, kind, value):
    return string(key) + struct.pack("<I", kind) + value


def tensor(name, length, offset=0):
    return string(name) + struct.pack("<IQIQ", 1, length, 0, offset)


def gguf(entries=(), tensors=(), data=0):
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(entries)) + b"".join([*entries, *tensors])
    return header + bytes(-len(header) % 32 + data)


def long_control_token_and_many_merges():
    def strings(key, items):
        return entry(key, ARRAY, struct.pack("<IQ", STRING, len(items)) + b"".join(map(string, items)))

    letters = [bytes([letter]) for letter in range(ord("A"), ord("z"))]
    pairs = [a + b for a in letters for b in letters]
    joined = [a + b for a in letters for b in letters + pairs]
    merges = [token[:1] + b" " + token[1:] for token in joined]
    types = [1] * len(letters + joined) + [CONTROL]
    return gguf(
        [
            entry(b"tokenizer.ggml.model", STRING, string(b"gpt2")),
            entry(b"tokenizer.ggml.pre", STRING, string(b"gpt-2")),
            strings(b"tokenizer.ggml.tokens", [*letters, *joined, b"a" * 257]),
            entry(
                b"tokenizer.ggml.token_type",
                ARRAY,
                struct.pack(f"<IQ{len(types)}i", INT32, len(types), *types),
            ),
            strings(b"tokenizer.ggml.merges", merges + [b"a b"] * ((1 << 22) - len(merges))),
        ]
    )


def vocabulary(count, spelling=b"", token_type=None):
    tokens = entry(
        b"tokenizer.ggml.tokens", ARRAY, struct.pack("<IQ", STRING, count) + string(spelling) * count
    )
    entries = [entry(b"tokenizer.ggml.model", STRING, string(b"llama" if token_type else b"gpt2")), tokens]
    if token_type:
        types = struct.pack(f"<IQ{count}i", INT32, count, *[token_type] * count)
        entries.append(entry(b"tokenizer.ggml.token_type", ARRAY, types))
    return gguf(entries)


GGUF_FILES = {
    "long array": (lambda: vocabulary((1 << 22) + 1), "limit of 4194304"),
    "many tokens": (lambda: vocabulary(1 << 22), "1 to 1048576"),
    "long tokens": (lambda: vocabulary(8000, b"a" * 8193), "limit of 8192 bytes"),
    "long control token": (lambda: vocabulary(1, b"a" * 257, CONTROL), "limit of 256 bytes"),
    "long control token and many merges": (long_control_token_and_many_merges, "limit of 256 bytes"),
    "long header": (lambda: gguf(tensors=[tensor(b"a" * 230, 0)] * (1 << 18)), "limit of 64 MiB"),
    "shared bytes": (lambda: gguf(tensors=[tensor(b"a", 8), tensor(b"b", 8)], data=32), "overlap"),
}


@pytest.mark.parametrize("name", GGUF_FILES)
def test_a_gguf_file_that_asks_too_much(tamis, tmp_path, name):
    make, cause = GGUF_FILES[name]
    (tmp_path / "model.gguf").write_bytes(make())
    assert_refused_cheaply(tamis, tmp_path, ["tokenize", "model.gguf"], cause)
    (tmp_path / "model.gguf").unlink()


def test_the_headers_of_shards_count_together(tamis, tmp_path):
    for number in range(2):
        place = {b"split.no": number, b"split.count": 2}
        entries = [entry(key, 4, struct.pack("<I", value)) for key, value in place.items()]
        filler = entry(b"filler", STRING, string(bytes(33 * MIB)))
        (tmp_path / f"m-0000{number + 1}-of-00002.gguf").write_bytes(gguf([*entries, filler]))
    assert_refused_cheaply(tamis, tmp_path, ["info", "m-00001-of-00002.gguf"], "00002-of", "limit of 64 MiB")


def zeros(count):
    return b'{"a":[' + b"0," * count + b"0]}"


def shared_bytes():
    one = {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}
    return string(json.dumps({"a": one, "b": one}).encode()) + bytes(4)


def costly_tokenizer(tokens=(), added="<|begin|>"):
    """Its merges would take 300 MB to parse."""
    document = tokenizer()
    document["model"]["merges"] = [0] * 3_000_000
    document["model"]["vocab"] |= dict.fromkeys(tokens, 0)
    document["added_tokens"][0]["content"] = added
    return json.dumps(document).encode()


def long_token_under_an_escaped_name():
    document = tokenizer()
    document["added_tokens"][0]["content"] = "a" * 257
    return json.dumps(document).encode().replace(b'"content"', rb'"\u0063ontent"')


def objects(count, names):
    return b'{"a":[' + (b"{" + b'"a":0,' * (names - 1) + b'"a":0},') * count + b"0]}"


FOLDER_FILES = {
    "many names": ("tokenizer.json", lambda: objects(4, 1 << 19), "limit of 1179648 names"),
    "wide vocabulary": ("tokenizer.json", lambda: objects(1, (1 << 20) + 1), "1048576 names in an object"),
    "long token": ("tokenizer.json", lambda: costly_tokenizer(["a" * 8193]), "limit of 8192 bytes"),
    "escaped token": ("tokenizer.json", lambda: costly_tokenizer(["é" * 4097]), "limit of 8192 bytes"),
    "long added token": ("tokenizer.json", lambda: costly_tokenizer(added="a" * 257), "the added token 'aaa"),
    "escaped member": ("tokenizer.json", long_token_under_an_escaped_name, "limit of 256 bytes"),
    "many objects": ("tokenizer.json", lambda: objects(1 << 20, 1), "limit of 131072 objects"),
    "hidden values": ("config.json", lambda: b"{'\"':[" + b"{}," * (1 << 21) + b"0]}", "double quotes"),
    "many values": ("tokenizer.json", lambda: zeros(1 << 22), "limit of 4194304 values"),
    "cut short": ("tokenizer.json", lambda: zeros(4_000_000)[:-1], "cut short"),
    "busy config": ("config.json", lambda: zeros(4_000_000), "limit of 262144 values"),
    "deep": ("config.json", lambda: b'{"a":' + b"[" * 64 + b"]" * 64 + b"}", "limit of 64 levels"),
    "many tokens": ("config.json", lambda: alphabet_files(vocab_size=1 << 24)["config.json"], "1 to 1048576"),
    "long template": ("chat_template.jinja", lambda: b"a" * (MIB + 1), "limit of 1 MiB"),
    "long header": ("model.safetensors", lambda: string(b"{" + b" " * 16 * MIB + b"}"), "limit of 16 MiB"),
    "busy header": ("model.safetensors", lambda: string(zeros(1 << 22)), "limit of 524288 values"),
    "shared bytes": ("model.safetensors", shared_bytes, "overlap"),
}


@pytest.mark.parametrize("name", FOLDER_FILES)
def test_a_folder_that_asks_too_much(tamis, tmp_path, name):
    file, make, cause = FOLDER_FILES[name]
    write_folder(tmp_path / "model", alphabet_files() | {file: make()})
    assert_refused_cheaply(tamis, tmp_path, ["quantize", "model", "out.gguf", "F16"], cause)


def test_a_small_file_is_refused_before_the_tokenizer_is_parsed(tamis, tmp_path):
    files = {"tokenizer.json": zeros(4_000_000), "generation_config.json": zeros(1 << 18)}
    write_folder(tmp_path / "model", alphabet_files() | files)
    assert_refused_cheaply(tamis, tmp_path, ["quantize", "model", "out.gguf", "F16"], "generation_config")


def test_cut_weights_are_refused_before_the_tokenizer_is_parsed(tamis, tmp_path):
    files = alphabet_files()
    files |= {"tokenizer.json": costly_tokenizer(), "model.safetensors": files["model.safetensors"][:-1]}
    write_folder(tmp_path / "model", files)
    assert_refused_cheaply(tamis, tmp_path, ["quantize", "model", "out.gguf", "F16"], "truncated")


@pytest.mark.parametrize(
    ("name", "value", "limit"),
    [
        ("num_hidden_layers", 1025, 1024),
        ("num_attention_heads", 2048, 1024),
        ("hidden_size", MIB + 1, MIB),
        ("intermediate_size", MIB + 1, MIB),
        ("head_dim", 514, 512),
        ("head_dim", 2_000_000_000, 512),
        ("num_hidden_layers", 2_000_000_000, 1024),
    ],
)
def test_a_model_too_large_to_load_is_not_converted(tamis, tmp_path, name, value, limit):
    files = alphabet_files()
    config = json.loads(files["config.json"]) | {"head_dim": 2, name: value}
    write_folder(tmp_path / "model", files | {"config.json": json.dumps(config).encode()})
    result = tamis("quantize", "model", "out.gguf", "F16", cwd=tmp_path)
    assert_error(result, f"{name} is {value}, past the limit of {limit};")


@pytest.mark.parametrize("letter", ["a", "\x01", "é", "\N{ROCKET}"])
def test_tokens_at_the_limits_convert_however_they_are_escaped(tamis, tmp_path, letter):
    document, width = tokenizer(), len(letter.encode())
    vocabulary = document["model"]["vocab"]
    vocabulary[letter * (8192 // width)] = vocabulary.pop("z")
    vocabulary["content"] = vocabulary.pop("y")
    vocabulary["b" * 300] = vocabulary.pop("x")
    document["added_tokens"].append({"id": vocabulary["w"], "content": letter * (256 // width)})
    write_folder(tmp_path / "model", alphabet_files() | {"tokenizer.json": json.dumps(document).encode()})
    output_of(tamis("quantize", "model", "out.gguf", "F16", cwd=tmp_path))
    assert (letter * (8192 // width)).encode() in (tmp_path / "out.gguf").read_bytes()


def test_quantizing_many_small_tensors_does_not_keep_them_resident(tamis, tmp_path):
    count, size = 1 << 13, 1 << 14
    tensors = [tensor(b"%d" % i, size // 4, i * size) for i in range(count)]
    # After one large write the page cache would hold huge pages, which are released whole in any case.
    with (tmp_path / "in.gguf").open("wb", buffering=0) as file:
        file.writelines([gguf(tensors=tensors), *[bytes(size)] * count])
    output_of(run_within(count * size / 3, tamis, tmp_path, ["quantize", "in.gguf", "out.gguf", "F16"]))


def test_brackets_in_a_string_are_no_levels(tamis, tmp_path):
    write_folder(tmp_path / "model", alphabet_files(note='\\"' + "[" * 100))
    output_of(tamis("quantize", "model", "out.gguf", "F16", cwd=tmp_path))


def test_an_error_holds_no_control_character(tamis, tmp_path):
    (tmp_path / "model.gguf").write_bytes(
        gguf([entry(b"general.architecture", STRING, string("é\x1b[\x9b2J\n".encode()))])
    )
    assert_error(tamis("info", tmp_path / "model.gguf"), '"é?[??2J?"')
    assert_error(tamis("a\x9b\x1bb"), "a???b", status=2)


def test_generated_control_characters_are_escaped_only_for_a_terminal(tamis, tmp_path):
    text = "a\x1b[\x9b\té".encode()
    chain = dict(zip([BOS, *text], [*text, EOS], strict=True))
    folder = write_folder(tmp_path / "model", alphabet_files(follow=lambda token: chain.get(token, token)))
    arguments = ["run", folder, "-p", "a", "--device", "cpu"]
    assert output_of(tamis(*arguments)) == text[1:]
    ours, theirs = os.openpty()
    subprocess.run(
        [tamis.path, *arguments], env=tamis.environment, stdin=subprocess.DEVNULL, stdout=theirs, check=True
    )
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        shown = b""
        while not shown.endswith(b"\n"):
            shown += terminal.read(100)
    assert shown == "\\x1b[\\xc2\\x9b\té\r\n".encode()
