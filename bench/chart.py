"""The README's chart: a line for each comparison with llama.cpp, and a dot for each of its cases."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
from results import Series

# The chart brings its own background, so it reads the same on a light page and a dark one.
PAPER, INK, FAINT, AHEAD, BEHIND = "#ffffff", "#1f2328", "#d8dee4", "#0969da", "#d1570a"
TICKS = [1, 2, 4, 8, 16]


def draw(all_series: list[Series], description: str, path: Path) -> None:
    plt.rcParams["text.color"] = INK
    plt.rcParams["svg.hashsalt"] = "tamis"  # or each drawing has other ids
    figure, axes = plt.subplots(figsize=(9.5, 1.3 + 0.3 * len(all_series)))
    for line, series in enumerate(all_series):
        colours = [AHEAD if ratio >= 1 else BEHIND for ratio in series.ratios]
        axes.scatter(series.ratios, [line] * len(colours), s=36, c=colours, alpha=0.6, linewidths=0)
        axes.scatter(series.mean, line, s=190, c=INK, marker="|", linewidths=2)
        colour = INK if series.mean >= 1 else BEHIND
        place = axes.get_yaxis_transform()
        axes.text(1.02, line, f"{series.mean:.2f}×", transform=place, va="center", weight="bold", c=colour)

    axes.axvline(1, color=INK, linewidth=0.8)
    axes.set_xscale("log")
    axes.set_xticks(TICKS, [f"{tick}×" for tick in TICKS])
    axes.set_yticks(
        range(len(all_series)), [re.sub(r", beside [\w.-]+", "", series.label) for series in all_series]
    )
    axes.set_ylim(len(all_series) - 0.5, -0.5)
    axes.minorticks_off()
    axes.tick_params(length=0, labelcolor=INK)
    axes.grid(color=FAINT, linewidth=0.6)
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)
    figure.set_layout_engine("constrained", w_pad=0.15, h_pad=0.08)
    figure.suptitle("How many times as fast tamis is as llama.cpp", weight="bold")
    figure.supxlabel(
        "A dot is one case, orange where tamis is behind. Bars and numbers are geometric means.\n"
        "† Some or all of llama.cpp's figures are from a separate run on the same kind of card.",
        size=9,
    )
    figure.savefig(path, facecolor=PAPER, metadata={"Date": None, "Description": description})
