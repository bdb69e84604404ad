"""Time decoding under a JSON Schema beside free decoding, with the same model and as many tokens.

The schema is an endless list of records with bounded strings, so most steps need a new mask. The two take
turns, and each figure is a median. Masks cost more with a larger vocabulary, so use one of 128,000 tokens.
"""

import argparse
import statistics
import sys
import time
from typing import Any

import binding  # noqa: F401 (it finds the package)
from usual_schemas import USUAL

import tamis

TARGET = 0.9
SCHEMA = {"type": "array", "items": USUAL["bounded strings"][0], "minItems": 1_000_000}


def rate(model: tamis.Model, sequences: int, tokens: int, **settings: Any) -> float:
    prompts = [f"Review {number}:" for number in range(sequences)]
    start = time.perf_counter()
    answers = model.generate_many(prompts, max_tokens=tokens, seed=1, **settings)
    seconds = time.perf_counter() - start
    for answer in answers:
        if answer.generated_tokens != tokens:
            sys.exit(
                f"an answer ended after {answer.generated_tokens} tokens: {answer.error or 'lower --tokens'}"
            )
    return sequences * tokens / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="as for tamis.Model")
    parser.add_argument("--device")
    parser.add_argument("--sequences", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--tokens", type=int, default=256)
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    if min(arguments.turns, arguments.tokens, *arguments.sequences) < 1:
        parser.error("every count must be at least 1")
    model = tamis.Model(arguments.model, device=arguments.device, speculate="off")
    print(
        f"{model.device}, {model.vocabulary_size:,} tokens; tokens/s, with a target of {TARGET:.0%} on a GPU"
    )
    print(f"{'sequences':>9}{'free':>10}{'schema':>10}{'share':>8}")
    for sequences in arguments.sequences:
        size = model, sequences, arguments.tokens
        turns = [
            (rate(*size, ignore_eos=True), rate(*size, json_schema=SCHEMA))
            for _ in range(arguments.turns + 1)
        ]
        free, constrained = map(statistics.median, zip(*turns[1:], strict=True))  # the first warms up
        verdict = "met" if constrained >= TARGET * free else "MISSED"
        print(f"{sequences:9}{free:10.1f}{constrained:10.1f}{constrained / free:8.1%}  {verdict}", flush=True)


if __name__ == "__main__":
    main()
