#!/usr/bin/env python3
"""Time prompts and decoding in tamis and in your own llama-bench on GGUF files, and print the ratios.

They take turns, which spreads a busy machine's noise over both. In a round, each starts once for a model and
runs every test at every depth. Build llama.cpp for the same machine. With --parallel, the tests are of many
sequences that decode together, and the llama-batched-bench beside llama-bench runs them. Where --llama-flags
lists several values, as "-ub 512,4096" does, llama.cpp gets its best for each test.
"""

import argparse
import json
import shlex
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

Record = dict[str, Any]
Rates = dict[tuple[str, int], float]  # tokens a second, by test and depth


def results_of(command: list[str], by_line: bool = False) -> list[Record]:
    try:
        run = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
        rows = [line for line in run.stdout.splitlines() if line.startswith("{")]
        results: list[Record] = (
            [json.loads(row) for row in rows or [""]] if by_line else json.loads(run.stdout)
        )
    except OSError as error:
        sys.exit(f"{command[0]} cannot be started: {error.strerror}")
    except subprocess.CalledProcessError as error:
        sys.exit(f"{shlex.join(command)} failed with status {error.returncode}:\n{error.stderr[-2000:]}")
    except json.JSONDecodeError:
        sys.exit(f"{shlex.join(command)} printed no JSON:\n{run.stderr[-2000:]}")
    return results


def listed(numbers: list[int]) -> str:
    return ",".join(map(str, numbers))


def shared_arguments(options: argparse.Namespace, model: str) -> list[str]:
    tests = ["-p", listed(options.prompt), "-n", str(options.tokens), "-d", listed(options.depth)]
    threads = ["-t", str(options.threads)] if options.threads else []
    return ["-m", model, *tests, "-r", str(options.repetitions), *threads]


def name_of(test: str, sequences: int) -> str:
    return test if sequences == 1 else f"{test} x {sequences}"


def time_tamis(options: argparse.Namespace, model: str) -> tuple[Rates, Record]:
    """The rates, and how it ran."""
    command = [
        options.tamis,
        "bench",
        *shared_arguments(options, model),
        "--device",
        options.device,
        "--json",
        *options.tamis_flags,
    ]
    rows = results_of(command + (["--parallel", listed(options.parallel)] if options.parallel else []))
    rates = {
        (name_of(row["test"], row.get("sequences", 1)), row["depth"]): row["tokens_per_second"]
        for row in rows
    }
    return rates, {key: rows[0][key] for key in ("device_name", "kernels", "threads")}


def time_llama_cpp_batches(options: argparse.Namespace, model: str) -> tuple[Rates, Record]:
    place = ["-ngl", "999", "-fa", "on"] if options.device == "cuda" else ["-ngl", "0", "-dev", "none"]
    threads = ["-t", str(options.threads)] if options.threads else []
    context = max(options.parallel) * (max(options.depth) + options.tokens)
    tests = [
        "-npp",
        listed(options.depth),
        "-ntg",
        str(options.tokens),
        "-npl",
        listed(options.parallel),
    ]
    program = str(Path(options.llama_bench).with_name("llama-batched-bench"))
    rows = results_of(
        [
            program,
            "-m",
            model,
            "-c",
            str(context),
            *tests,
            *place,
            *threads,
            *options.llama_flags,
            "--output-format",
            "jsonl",
        ],
        True,
    )
    rates = {(name_of(f"tg{row['tg']}", row["pl"]), row["pp"]): row["speed_tg"] for row in rows}
    return rates, {key: rows[0][key] for key in ("flash_attn", "n_threads")}


def time_llama_cpp(options: argparse.Namespace, model: str) -> tuple[Rates, Record]:
    # Without -dev none, a CUDA build sends a prompt's products to the GPU even with no layers there.
    place = ["-ngl", "999", "-fa", "1"] if options.device == "cuda" else ["-ngl", "0", "-dev", "none"]
    rows = results_of(
        [options.llama_bench, *shared_arguments(options, model), *place, *options.llama_flags, "-o", "json"]
    )
    if options.device == "cuda" and not rows[0]["gpu_info"]:
        sys.exit(f"{options.llama_bench} ran on the CPU: give a CUDA build of it")
    rates = {
        (f"tg{row['n_gen']}" if row["n_gen"] else f"pp{row['n_prompt']}", row["n_depth"]): row["avg_ts"]
        for row in sorted(rows, key=lambda row: row["avg_ts"])
    }
    return rates, {key: rows[0][key] for key in ("build_commit", "backends", "flash_attn", "n_threads")}


def compare(options: argparse.Namespace, model: str) -> list[Record]:
    rounds = []
    for _ in range(options.rounds):
        their_rates, their_setup = (time_llama_cpp_batches if options.parallel else time_llama_cpp)(
            options, model
        )
        our_rates, our_setup = time_tamis(options, model)
        rounds.append((our_rates, their_rates))
    return [
        {
            "model": model,
            "test": key[0],
            "depth": key[1],
            "tamis": our_setup | {"tokens_per_second": [ours[key] for ours, _ in rounds]},
            "llama_cpp": their_setup | {"tokens_per_second": [theirs[key] for _, theirs in rounds]},
            "ratios": [ours[key] / theirs[key] for ours, theirs in rounds],
        }
        for key in our_rates
    ]


def describe(result: Record) -> str:
    ours, theirs = (statistics.median(result[name]["tokens_per_second"]) for name in ("tamis", "llama_cpp"))
    ratios = result["ratios"]
    return (
        f"{Path(result['model']).name}, {result['test']} at depth {result['depth']}: "
        f"tamis {ours:.1f} tokens/s, llama.cpp {theirs:.1f}, "
        f"ratio {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    )


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("llama_bench", help="the path of llama-bench")
    parser.add_argument("models", nargs="+", help="GGUF files")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=0, help="by default, each program chooses")
    parser.add_argument(
        "--prompt", type=int, nargs="+", default=[128], help="tokens of prompt; 0 for no such test"
    )
    parser.add_argument("--tokens", type=int, default=32, help="tokens to decode; 0 for no such test")
    parser.add_argument("--depth", type=int, nargs="+", default=[0], help="tokens in the context beforehand")
    parser.add_argument("--parallel", type=int, nargs="+", default=[], help="sequences that decode together")
    parser.add_argument("--rounds", type=int, default=5, help="turns that each program takes")
    parser.add_argument("--repetitions", type=int, default=2, help="timed runs of a test in one turn")
    for name in ("tamis", "llama"):
        parser.add_argument(f"--{name}-flags", type=shlex.split, default=[], help="more, as one argument")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every round's figures there")
    parser.add_argument("--tamis", default=str(Path(__file__).resolve().parents[1] / "build" / "tamis"))
    options = parser.parse_args()
    if min(options.threads, *options.prompt, options.tokens, *options.depth) < 0:
        parser.error("--threads, --prompt, --tokens and --depth must not be negative")
    if min(options.rounds, options.repetitions, sum(options.prompt) + options.tokens) < 1:
        parser.error("--rounds, --repetitions and one of --prompt and --tokens must be positive")
    if options.parallel:
        options.prompt = [0]
        if min(options.tokens, *options.depth, *options.parallel) < 1:
            parser.error("--parallel needs positive --tokens, --depth and numbers of sequences")
    for model in options.models:
        if not Path(model).is_file():
            parser.error(f"{model} is not a file")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json: {options.json.parent} is not a folder")
    return options


def main() -> None:
    options = read_options()
    results = []
    for model in options.models:
        for result in compare(options, model):
            print(describe(result), flush=True)
            results.append(result)
        if options.json:  # after each model, so that a later failure loses nothing
            options.json.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
