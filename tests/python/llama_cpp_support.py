"""What llama.cpp predicts, and what its converter writes."""

import importlib
import subprocess
import sys
from unittest import mock

import pytest


def llama_cpp_predictions(program, path, text, context, vocabulary_size):
    """The tokens of two chunks, and log-probabilities of the second half of each, but for its first token.

    None is more than 16 below the largest, since llama.cpp saves nothing lower.
    """
    np = pytest.importorskip("numpy")
    saved = path.with_suffix(".logits")  # read in place of its log, whose last lines it may drop at exit
    options = ["-p", text, "-c", context, "-b", context, "--chunks", 2, "-t", 1, "-ngl", 0]
    command = [program, "-m", path, "--kl-divergence-base", saved, *map(str, options)]
    subprocess.run(command, input=b"", capture_output=True, timeout=300, check=True)

    # After a header and the tokens, each position has a scale, an offset and 16-bit log-probabilities.
    tokens = np.fromfile(saved, np.int32, 2 * context, offset=20)
    layout = [("scale", "f4", (1,)), ("offset", "f4", (1,)), ("steps", "u2", (vocabulary_size,))]
    rows = np.fromfile(saved, layout, offset=20 + tokens.nbytes)
    return tokens, rows["scale"] * rows["steps"] + rows["offset"]


def take_gguf_modules():
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.split(".")[0] == "gguf"}


def llama_cpp_converter(path):
    """A function of a folder, a file and a type, which runs the convert_hf_to_gguf.py at that path.

    It runs in this process, since importing torch takes longer than converting a small model. It writes no
    vocabulary, since it refuses every tokenizer that is not a published model's.
    """
    installed = take_gguf_modules()  # the script needs its tree's own
    try:
        with mock.patch.object(sys, "path", [str(path.resolve().parent), *sys.path]):
            script = importlib.import_module("convert_hf_to_gguf")
            importlib.import_module("conversion").load_all_models()
    finally:
        take_gguf_modules()
        sys.modules.update(installed)
    classes = [script.ModelBase]
    for each in classes:
        classes += each.__subclasses__()
        each.set_vocab = lambda _: None

    def convert(folder, file, kind):
        arguments = ["", str(folder), "--outfile", str(file), "--outtype", kind.lower()]
        # It then reads config.json itself. A newer transformers than its own would drop keys that it needs.
        without_transformers = mock.patch("transformers.AutoConfig.from_pretrained", side_effect=OSError)
        with mock.patch.object(sys, "argv", arguments), without_transformers:
            script.main()

    return convert
