"""A tiny model whose text is known without running it, and checks that the command's tests share."""

import json
import random
import string
import struct

BOS, EOS, VOCABULARY = 256, 257, 258
WIDTH, CONTEXT = 64, 128
LETTERS = string.ascii_lowercase.encode()


def successor(token):
    """A text starts at a, ends after z, and goes on at 0 if it must. Digits go round for ever."""
    return {BOS: ord("a"), ord("z"): EOS, EOS: ord("0"), ord("9"): ord("0")}.get(token, (token + 1) % 256)


def tensors(follow):
    """The layer adds nothing, so each token's embedding reaches the output row of its successor.

    That logit is so far ahead that the default min-p leaves no other token.
    """
    generator = random.Random(1)
    embeddings = [[generator.choice((-1.0, 1.0)) for _ in range(WIDTH)] for _ in range(VOCABULARY)]
    output = [[0.0] * WIDTH for _ in range(VOCABULARY)]
    for token, embedding in enumerate(embeddings):
        output[follow(token)] = [a + b for a, b in zip(output[follow(token)], embedding, strict=True)]
    result = {
        "model.embed_tokens": ([VOCABULARY, WIDTH], [x for row in embeddings for x in row]),
        "lm_head": ([VOCABULARY, WIDTH], [x for row in output for x in row]),
    }
    for name in ("norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"):
        result[f"model.{name}"] = ([WIDTH], [1.0] * WIDTH)
    for name in (
        "self_attn.q",
        "self_attn.k",
        "self_attn.v",
        "self_attn.o",
        "mlp.gate",
        "mlp.up",
        "mlp.down",
    ):
        result[f"model.layers.0.{name}_proj"] = ([WIDTH, WIDTH], [0.0] * WIDTH * WIDTH)
    return {f"{name}.weight": tensor for name, tensor in result.items()}


def safetensors(named):
    header, data = {}, b""
    for name, (shape, values) in named.items():
        span = [len(data), len(data) + 4 * len(values)]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": span}
        data += struct.pack(f"<{len(values)}f", *values)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + data


def tokenizer():
    """Byte-level BPE with no merges, so that a token's id is its byte."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in shown]
    vocabulary = {chr(byte): byte for byte in shown} | {chr(256 + i): byte for i, byte in enumerate(hidden)}
    specials = {"<|begin|>": BOS, "<|end|>": EOS}
    return {
        "added_tokens": [{"id": token, "content": text, "special": True} for text, token in specials.items()],
        "normalizer": None,
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
        "decoder": {"type": "ByteLevel"},
        "model": {"type": "BPE", "vocab": vocabulary | specials, "merges": []},
    }


def alphabet_files(sharded=False, follow=successor, **config):
    """The files of a Hugging Face folder, by name. Other keywords override config.json."""
    documents = {
        "config.json": {
            "architectures": ["LlamaForCausalLM"],
            "model_type": "llama",
            "hidden_act": "silu",
            "hidden_size": WIDTH,
            "intermediate_size": WIDTH,
            "num_hidden_layers": 1,
            "num_attention_heads": 1,
            "num_key_value_heads": 1,
            "max_position_embeddings": CONTEXT,
            "rms_norm_eps": 1e-5,
            "rope_theta": 10000.0,
            "tie_word_embeddings": False,
            "vocab_size": VOCABULARY,
            "bos_token_id": BOS,
            "eos_token_id": EOS,
        }
        | config,
        "tokenizer.json": tokenizer(),
        "tokenizer_config.json": {"bos_token": "<|begin|>", "eos_token": "<|end|>"},
    }
    weights = tensors(follow)
    homes = {
        name: f"model-0000{i % 2 + 1}-of-00002.safetensors" if sharded else "model.safetensors"
        for i, name in enumerate(weights)
    }
    if sharded:
        documents["model.safetensors.index.json"] = {"weight_map": homes}
    return {name: json.dumps(document).encode() for name, document in documents.items()} | {
        home: safetensors({name: tensor for name, tensor in weights.items() if homes[name] == home})
        for home in set(homes.values())
    }


def write_folder(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def npy_bytes(header, data, alignment=64):
    """A version 1 .npy file with any text for its header."""
    text = header.encode() + b" " * (-(len(header) + 11) % alignment) + b"\n"
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text + data


def files_under(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def output_of(result):
    assert result.returncode == 0, result.stderr.decode(errors="replace")
    return result.stdout


def assert_error(result, *words, status=1, after_progress=False):
    """No output, and one line that holds the words in any letter case."""
    lines = result.stderr.decode(errors="replace").splitlines()
    assert result.returncode == status, lines
    assert result.stdout == b""
    if after_progress:
        lines = [line for line in lines if not line.startswith("download")]
    assert len(lines) == 1, lines
    assert lines[0].startswith("tamis: ")
    for word in words:
        assert word.lower() in lines[0].lower()
