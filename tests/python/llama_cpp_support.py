"""What llama.cpp predicts."""

import subprocess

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
