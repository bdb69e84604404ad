#!/usr/bin/env python3
"""Time prompts and decoding in tamis and in your own llama-bench on one GGUF file, and print the ratios.

They take turns, which spreads a busy machine's noise over both. Build llama.cpp for the same machine.
"""

import argparse
import json
import statistics
import subprocess
from pathlib import Path


def first_result(command: list[str]) -> dict[str, float]:
    results: list[dict[str, float]] = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    return results[0]


def compare(options: argparse.Namespace, name: str, test: list[str]) -> None:
    common = ["-m", options.model, *test, "-t", str(options.threads), "-r", "2"]
    tamis = [options.tamis, "bench", *common, "--device", options.device, "--json"]
    llama_cpp = [
        options.llama_bench,
        *common,
        "-ngl",
        "0" if options.device == "cpu" else "999",
        "-o",
        "json",
    ]
    ours, theirs = [], []
    for _ in range(options.rounds):
        ours.append(first_result(tamis)["tokens_per_second"])
        theirs.append(first_result(llama_cpp)["avg_ts"])
    ratios = sorted(a / b for a, b in zip(ours, theirs, strict=True))
    print(
        f"{name}: tamis {statistics.median(ours):.1f} tokens/s, "
        f"llama.cpp {statistics.median(theirs):.1f}, "
        f"ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", help="the path of llama-bench")
    parser.add_argument("model")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--prompt", type=int, default=128, help="tokens of prompt; 0 for no such test")
    parser.add_argument("--tokens", type=int, default=32, help="tokens to decode; 0 for no such test")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tamis", default=str(Path(__file__).resolve().parents[1] / "build" / "tamis"))
    options = parser.parse_args()
    if min(options.prompt, options.tokens) < 0 or options.prompt + options.tokens == 0 or options.rounds < 1:
        parser.error("--rounds and one of --prompt and --tokens must be positive, and none negative")

    if options.prompt:
        compare(options, f"pp{options.prompt}", ["-p", str(options.prompt), "-n", "0"])
    if options.tokens:
        compare(options, f"tg{options.tokens}", ["-p", "0", "-n", str(options.tokens)])


if __name__ == "__main__":
    main()
