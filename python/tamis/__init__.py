"""Sorting, top-k, sampling and quantized products on NumPy, PyTorch, CuPy and JAX arrays."""

from ._chat import ChatStream
from ._generation import Answer, Delta, ToolCall
from ._gguf import GGUFFile, GGUFTensor, convert, read_gguf
from ._group import SortedParts, sort_parts, topk_parts
from ._model import Model
from ._native import version as __version__
from ._order import KeysAndValues, ValuesAndIndices, argsort, sort, sort_pairs, topk
from ._processes import SortedPart, dist_sort, dist_topk
from ._sampling import (
    TokensAndLogprobs,
    TokensAndStatuses,
    VerifiedDrafts,
    sample,
    sample_distribution,
    verify_drafts,
)
from ._threads import get_num_threads, set_num_threads
from ._vocabulary import Grammar, Matcher, Vocabulary
from ._weights import dequantize, matmul, matmul_experts, quantize

__all__ = [
    "Answer",
    "ChatStream",
    "Delta",
    "GGUFFile",
    "GGUFTensor",
    "Grammar",
    "KeysAndValues",
    "Matcher",
    "Model",
    "SortedPart",
    "SortedParts",
    "TokensAndLogprobs",
    "TokensAndStatuses",
    "ToolCall",
    "ValuesAndIndices",
    "VerifiedDrafts",
    "Vocabulary",
    "__version__",
    "argsort",
    "convert",
    "dequantize",
    "dist_sort",
    "dist_topk",
    "get_num_threads",
    "matmul",
    "matmul_experts",
    "quantize",
    "read_gguf",
    "sample",
    "sample_distribution",
    "set_num_threads",
    "sort",
    "sort_pairs",
    "sort_parts",
    "topk",
    "topk_parts",
    "verify_drafts",
]
