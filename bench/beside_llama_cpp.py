#!/usr/bin/env python3
"""Time decoding in tamis and in your own llama-bench on one GGUF file, in turns, and print the ratio.

Taking turns spreads a busy machine's noise over both. Build llama.cpp for the same machine.
"""

import argparse
import json
import statistics
import subprocess
from pathlib import Path


def first_result(command: list[str]) -> dict[str, float]:
    results: list[dict[str, float]] = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    return results[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", help="the path of llama-bench")
    parser.add_argument("model")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tamis", default=str(Path(__file__).resolve().parents[1] / "build" / "tamis"))
    options = parser.parse_args()

    common = [
        "-m",
        options.model,
        "-p",
        "0",
        "-n",
        str(options.tokens),
        "-t",
        str(options.threads),
        "-r",
        "2",
    ]
    layers = "0" if options.device == "cpu" else "999"
    ours, theirs = [], []
    for _ in range(options.rounds):
        ours.append(
            first_result([options.tamis, "bench", *common, "--device", options.device, "--json"])[
                "tokens_per_second"
            ]
        )
        theirs.append(first_result([options.llama_bench, *common, "-ngl", layers, "-o", "json"])["avg_ts"])
    ratios = sorted(a / b for a, b in zip(ours, theirs, strict=True))
    print(
        f"tg{options.tokens}: tamis {statistics.median(ours):.1f} tokens/s, "
        f"llama.cpp {statistics.median(theirs):.1f}, "
        f"ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    )


if __name__ == "__main__":
    main()
