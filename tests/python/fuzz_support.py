"""The seeds of the fuzz targets. usage: fuzz_support.py TAMIS FOLDER"""

import json
import math
import random
import struct
import subprocess
import sys
from pathlib import Path

from cli_support import npy_bytes, safetensors, tokenizer, write_folder

TARGETS = ["gguf", "safetensors", "folder", "npy", "tokenize", "grammar", "template", "reply", "request"]
TEXTS = [
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "generation_config.json",
    "chat_template.jinja",
]
CHATML = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
LLAMA3 = "{{ bos_token }}{% for m in messages %}{{ m.content | trim + '<|eot_id|>' }}{% endfor %}"
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def bpe(spellings, **model):
    spellings = [*spellings, "th", "the"]
    added = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|eot_id|>", "<think>"]
    return {
        "added_tokens": [
            {"id": len(spellings) + i, "content": text, "special": text != "<think>", "normalized": False}
            for i, text in enumerate(added)
        ],
        "model": {"type": "BPE", "vocab": {text: i for i, text in enumerate(spellings)}}
        | {"merges": ["t h", ["th", "e"]]}
        | model,
    }


def byte_level(spellings, pattern=None, **model):
    steps = [{"type": "ByteLevel", "add_prefix_space": False, "use_regex": not pattern}]
    if pattern:
        steps.insert(0, {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"})
    return bpe(spellings, **model) | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


def qwen(spellings):
    return byte_level(spellings, LLAMA3_PATTERN.replace("{1,3}", "")) | {"normalizer": {"type": "NFC"}}


def sentencepiece():
    spellings = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁the"]
    return bpe(spellings, byte_fallback=True, unk_token="<unk>") | {
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "split": False},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}],
            "special_tokens": {"<s>": {"ids": [len(spellings) + 2]}},
        },
    }


def weight_shapes(family, size, width):
    shapes = {"input_layernorm": [width], "post_attention_layernorm": [width], "mlp.down_proj": [width, 2]}
    shapes |= {"self_attn.q_proj": [8, width], "self_attn.o_proj": [width, 8]}
    shapes |= {"self_attn.k_proj": [4, width], "self_attn.v_proj": [4, width]}
    if family == "glm4":
        shapes |= {"mlp.gate_up_proj": [4, width]}
        shapes |= {"post_self_attn_layernorm": [width], "post_mlp_layernorm": [width]}
    else:
        shapes |= {"mlp.gate_proj": [2, width], "mlp.up_proj": [2, width]}
    if family == "qwen3":
        shapes |= {"self_attn.q_norm": [4], "self_attn.k_norm": [4]}
    shapes = {f"model.layers.0.{name}.weight": shape for name, shape in shapes.items()}
    if family in ("qwen2", "glm4"):
        shapes |= {f"model.layers.0.self_attn.{x}_proj.bias": [8 if x == "q" else 4] for x in "qkv"}
    return shapes | {"model.embed_tokens.weight": [size, width], "model.norm.weight": [width]}


def model_files(family, words, template, width=2, **settings):
    """So small that most of its bytes are ones that a reader looks at."""
    size = len(words["model"]["vocab"]) + len(words["added_tokens"]) + 1
    config = {
        "model_type": family,
        "vocab_size": size,
        "hidden_size": width,
        "intermediate_size": 2,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 4,
        "tie_word_embeddings": True,
    } | settings
    documents = [
        config,
        words,
        {"eos_token": "</s>", "bos_token": {"content": "<s>"}},
        {"eos_token_id": [1, 2]},
    ]
    texts = [*(json.dumps(document, separators=(",", ":")) for document in documents), template]
    generator = random.Random(1)
    weights = {
        name: (shape, [generator.uniform(-1, 1) for _ in range(math.prod(shape))])
        for name, shape in weight_shapes(family, size, width).items()
    }
    return {name: text.encode() for name, text in zip(TEXTS, texts, strict=True)} | {
        "model.safetensors": safetensors(weights)
    }


def models():
    """Pairs of a folder's files and a type to convert them to."""
    scaling = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    return [
        (model_files("llama", byte_level("the"), LLAMA3, rope_scaling=scaling), "F32"),
        (model_files("llama", sentencepiece(), "llama2"), "F16"),
        (model_files("qwen2", qwen("the"), CHATML, width=32), "Q4_0"),
        (model_files("qwen3", qwen("the"), CHATML, rope_scaling={"type": "linear", "factor": 2}), "BF16"),
        (model_files("glm4", byte_level("the"), "[gMASK]<sop><|assistant|>", width=32), "Q8_0"),
    ]


def vocabularies():
    """In the order that fuzz_tokenize.c needs: every other one keeps a text as it is."""
    every_byte = [text for text in tokenizer()["model"]["vocab"] if len(text) == 1]
    return [
        model_files("llama", byte_level(every_byte), CHATML),
        model_files("llama", sentencepiece(), "llama2"),
        model_files("llama", byte_level(every_byte, LLAMA3_PATTERN, ignore_merges=True), LLAMA3),
        model_files("llama", qwen(every_byte), CHATML),
    ]


def arrays():
    layouts = [("<f4", False, (2, 3)), (">i8", True, (2, 3, 2)), ("|u1", False, ()), ("<f2", True, (0, 4))]
    files = [
        npy_bytes(
            str({"descr": code, "fortran_order": order, "shape": shape}),
            bytes(math.prod(shape) * int(code[2])),
        )
        for code, order, shape in layouts
    ]
    return [*files, b"\x93NUMPY\2\0" + files[0][8:10] + struct.pack("<H", 0) + files[0][10:]]


def grammars():
    """Each after the byte with which fuzz_grammar.c chooses its kind and flags."""
    schemas = [
        {
            "$defs": {"a": {"$anchor": "b", "enum": [1.5, "é", [None], {"c": True}], "minLength": 1}},
            "properties": {"x": {"$ref": "#/$defs/a"}, "y": {"$ref": "#b"}, "z": {"items": {"$ref": "#"}}},
            "required": ["y"],
            "patternProperties": {"^n": {"exclusiveMinimum": -0.5, "maximum": 120, "multipleOf": 0.25}},
            "propertyNames": {"maxLength": 3},
            "additionalProperties": {"format": "date"},
            "maxProperties": 4,
        },
        {
            "oneOf": [
                {"type": "array", "prefixItems": [{"const": 1}, True], "minItems": 2},
                {"type": "string"},
            ],
            "allOf": [{"anyOf": [{"pattern": "^(ab)+\\W$", "minLength": 3, "maxLength": 9}, {"not": {}}]}],
        },
    ]
    seeds = [bytes([flags]) + json.dumps(schema).encode() for schema in schemas for flags in (1, 4)]
    return [
        *seeds,
        b"\x08" + rb"^(?!a)(?:[^\d\s-]{2,5}|\u00e9+?|(?<n>\p{Lu}.)*)\x41$",
        b"\x10yes\nno\n\n\xc3\xa9",
    ]


def templates():
    """Each with a request, whose backticks fuzz_template.c follows."""
    sources = [
        CHATML,
        "{%- macro m(a, b=2) -%}{{ a | tojson(indent=b) }}{{ caller() if caller }}{{ varargs }}"
        "{% endmacro %}\n"
        "{% call m(tools) %} {# c #}{% raw %}{{{% endraw %}{% endcall %}{{ m(*[1.5e3, none, 0x1f]) }}",
        "{% set ns = namespace(s='', l=[]) %}{% for m in messages[::-1] if m.content is string recursive %}"
        "{% set ns.s = ns.s ~ m.content[1:-1].upper().split(' ', 1) %}{{ ns.l.append(loop.nextitem) }}"
        "{% if not loop.last and 2 ** 3 // 2 % 3 < 4 %}{% continue %}{% endif %}{% else %}{% endfor %}"
        "{{ ns }}",
        "{% for k, v in tools[0] | dictsort %}{% set t | indent(2) | replace('a', k) %}{{ v }}\n{% endset %}"
        "{{ '%5s %.2f' % (t, 1) + '{0:^9}{x!r}'.format(k, x=v) | safe }}{% endfor %}"
        "{{ messages | selectattr('role', 'in', "
        "['user']) | map(attribute='content') | unique | sort | join }}"
        "{{ range(9) | batch(2) | list }}{{ messages | groupby('role') }}"
        "{{ '1.5' | float | round(1) | int }}",
    ]
    call = {"function": {"name": "f", "arguments": '{"`": [1, 2.0]}'}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": " é` `ß\n"}]},
        {"role": "assistant", "content": None, "reasoning_content": "<think>`", "tool_calls": [call]},
    ]
    request = json.dumps({"messages": messages, "tools": [{"`a": {"b": "`"}}]}, ensure_ascii=False)
    return [f"{source}\0{request}".encode() for source in sources]


def replies():
    """Each after the number of its format of calls, and a request."""
    properties = {"a": {"type": ["string", "null"]}, "b": {"$ref": "#/properties/c"}, "c": {"enum": ["x"]}}
    tool = {"name": "f", "strict": True, "parameters": {"properties": properties, "required": ["a"]}}
    request = json.dumps({"messages": [{"role": "user", "content": "a"}], "tools": [tool], "stop": "é!"})
    outputs = {
        0: """<think>é</think> é <tool_call>{"name": "f", "arguments": "{'a': [-1e3, True]}"}</tool_call>""",
        1: '<|tool_call|>[{"name": "f"}, {"name": "f", "arguments": {"a": "\\u00e9"}}] é!',
        11: "<tool_call><function=f><parameter=a>\n[1]</parameter><parameter=b>x</parameter></function>",
        15: '<|tool_call>call:f{a:<|"|>x<|"|>,b:{c:[None]}}<tool_call|>',
        16: "to=functions.f<|channel|>commentary json<|message|>{}<|call|>",
        17: '{"name": "f", "parameters": {}}',
    }
    return [f"{number:c}{request}\0{output}".encode() for number, output in outputs.items()]


def requests():
    """Each after the byte with which fuzz_request.c chooses its endpoint, and before the model's answer."""
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    tool, text = {"name": "f", "description": "d", "strict": True}, {"type": "text", "text": "é"}
    settings = {"temperature": 0.5, "top_k": 3, "seed": 1, "presence_penalty": 1, "logit_bias": {"3": -1}}
    call = {"name": "f", "arguments": "{}"}
    chat = {
        "messages": [
            {"role": "developer", "content": [text]},
            {"role": "assistant", "tool_calls": [{"id": "1", "type": "function", "function": call}]},
            {"role": "tool", "tool_call_id": "1", "content": "2"},
        ],
        "tools": [{"type": "function", "function": tool | {"parameters": schema}}],
        "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [tool]}},
        "chat_template_kwargs": {"a": 1},
        "n": 2,
        "top_logprobs": 1,
        "stream_options": {"include_usage": True},
    }
    response = {
        "instructions": "i",
        "input": [
            {"role": "user", "content": [text | {"type": "input_text"}]},
            {"type": "reasoning", "summary": [text | {"type": "summary_text"}]},
            {"type": "function_call", "call_id": "1"} | call,
            {"type": "function_call_output", "call_id": "1", "output": "2"},
        ],
        "tools": [
            {"type": "function", "parameters": schema} | tool,
            {"type": "namespace", "name": "n", "tools": [{"type": "function"} | tool]},
            {"type": "web_search"},
        ],
        "reasoning": {"effort": "low"},
        "include": ["message.output_text.logprobs"],
        "metadata": {"k": "v"},
    }
    use = {"type": "tool_use", "id": "1", "name": "f", "input": {}}
    message = {
        "system": [text],
        "messages": [
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "t"}, text, use]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": [text]}]},
            {"role": "assistant", "content": [{"type": "thinking", "signature": "tamis:dA=="}]},
            {"role": "system", "content": "s"},
        ],
        "tools": [tool | {"input_schema": schema}],
        "tool_choice": {"type": "auto"},
        "thinking": {"type": "enabled", "budget_tokens": 2, "display": "omitted"},
        "stop_sequences": ["zz"],
    }
    generating = [
        (0, {"prompt": ["a", [1, 2]], "stop": ["b"], "logprobs": 1, "json_schema": schema} | settings),
        (0, {"prompt": [1, 2], "echo": True, "max_tokens": 9, "logit_bias": [[1, False]]}),
        (0, {"prompt": "a", "stop": "b", "include_stop_str_in_output": True, "samplers": ["top_k"]}),
        (1, chat),
        (2, response),
        (3, message),
    ]
    bodies = [(kind, body | {"stream": stream}) for kind, body in generating for stream in (False, True)]
    bodies += [(4, message), (5, {"content": "é<s>", "with_pieces": True}), (6, {"tokens": [200, 1, 258]})]
    answer = b'<think>t</think>a\xff<tool_call>\n{"name": "f", "arguments": {"a": 1}}\n</tool_call>'
    ids = list(tokenizer()["model"]["vocab"].values())
    tokens = bytes(ids.index(byte) for byte in answer)
    return [bytes([kind]) + json.dumps(body).encode() + b"\0" + tokens for kind, body in bodies]


def write_seeds(tamis, root):
    """Gives each target a working folder under the root, with its seeds in corpus/."""

    def convert(files, kind):
        folder = write_folder(root / "source", files)
        subprocess.run(
            [tamis, "quantize", folder, root / "source.gguf", kind], check=True, stdout=subprocess.DEVNULL
        )
        return (root / "source.gguf").read_bytes()

    root.mkdir(parents=True, exist_ok=True)
    text = (
        "It's the  theme\r\n\t12345 e\u0301\u0323 \u1100\u1161 ▁日本 🙂<s><think><|im_end|>".encode()
        + b"\xff\0\xe2"
    )
    seeds = {
        "gguf": [convert(files, kind) for files, kind in models()],
        "safetensors": [
            safetensors({"a": ([2, 1], [1, 2]), "b": ([], [3]), "c": ([0], [])}),
            b'{"metadata":{},"weight_map":{"a":"shard","b":"shard"}}',
        ],
        "folder": [b"\0".join(files.values()) for files, _ in models()],
        "npy": arrays(),
        "request": requests(),
        "grammar": grammars(),
        "template": templates(),
        "reply": replies(),
        "tokenize": [bytes([i]) + text for i in range(len(vocabularies()))],
    }
    for target, inputs in seeds.items():
        (root / target).mkdir(exist_ok=True)
        write_folder(root / target / "corpus", {f"seed-{i}": data for i, data in enumerate(inputs)})
    for i, files in enumerate(vocabularies()):
        (root / "tokenize" / f"vocabulary-{i}.gguf").write_bytes(convert(files, "F16"))
    files = vocabularies()[0] | {"generation_config.json": b"{}"}  # so that no byte ends a text
    for target in ("grammar", "reply", "request"):
        (root / target / "vocabulary.gguf").write_bytes(convert(files, "F16"))
    (root / "template" / "vocabulary.gguf").write_bytes(convert(vocabularies()[0], "F16"))


if __name__ == "__main__":
    write_seeds(sys.argv[1], Path(sys.argv[2]))
