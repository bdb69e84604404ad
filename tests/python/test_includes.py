"""Includes run one way, in the order that docs/architecture.md gives."""

import os
import re
import shutil
from functools import cache
from pathlib import Path

import pytest
from conftest import ROOT

# What each part stands on directly. It may also include whatever those may.
BELOW = {
    "include": [],
    "src/base": ["include"],
    "src/format": ["src/base"],
    "src/cpu": ["src/format"],
    "src/cuda": ["src/format"],
    "src/device": ["src/cpu", "src/cuda"],
    "src/ops": ["src/cpu", "src/cuda"],
    "src/dist": ["src/ops", "src/device"],
    "src/io": ["src/format"],
    "src/text": ["src/io"],
    "src/model": ["src/ops", "src/device", "src/io"],
    "src/convert": ["src/model", "src/text"],
    "src/executor": ["src/model"],
    "src/engine": ["src/executor", "src/convert"],
    "src/hub": ["src/base"],
    "cli": ["include"],
    "python": ["include"],
    "examples": ["include"],
}
EXCEPTIONS = {
    # The library of downloads compiles in the code for these.
    ("src/hub/files.c", "src/io/atomic_file.h"),
    # The command compiles in the library's code for these.
    ("cli/chat/conversation.c", "src/io/json.h"),
    ("cli/files.c", "src/io/atomic_file.h"),
    ("cli/files.c", "src/io/mapping.h"),
    ("cli/report.c", "src/base/error.h"),
    ("cli/server/fields.h", "src/io/json.h"),
}
# A GPU's product for a few rows also runs the experts' step, and that step is planned with it.
KNOWN_CIRCLES = {("src/ops/experts", "src/ops/matmul")}
INTERFACES = {("cli", "src/hub/hub.h"), ("python", "src/hub/hub.h")}
FOLDERS = sorted({part.split("/")[0] for part in BELOW})


def part_of(name):
    return "/".join(name.split("/")[: 2 if name.startswith("src/") else 1])


def reachable(part):
    return {part}.union(*(reachable(lower) for lower in BELOW[part]))


@cache
def includes(root):
    """Each file of the product, paired with each file of the tree that it includes."""
    pairs = set()
    for path in (path for folder in FOLDERS for path in (root / folder).rglob("*")):
        if path.suffix not in (".c", ".h", ".cu", ".cuh"):
            continue
        for name in re.findall(r'^\s*#\s*include\s*["<](.*?)[">]', path.read_text(), re.MULTILINE):
            places = (folder / name for folder in (path.parent, root / "src", root / "include", root / "cli"))
            # tamis/mpi.h includes the system's <mpi.h>, and io/json.h json-c's <json.h>.
            if found := next((place for place in places if place.is_file() and place != path), None):
                pairs.add((str(path.relative_to(root)), str(found.resolve().relative_to(root))))
    return pairs


def wrong_way(root):
    return {
        (file, header)
        for file, header in includes(root)
        if part_of(header) not in reachable(part_of(file)) and (part_of(file), header) not in INTERFACES
    } - EXCEPTIONS


def circles(pairs):
    """Each largest group whose members all lead to one another."""
    leads = {}
    for start, end in pairs:
        leads.setdefault(start, set()).add(end)
    reached = {}
    for start in leads:
        reached[start], found = set(), leads[start]
        while found:
            reached[start] |= found
            found = set().union(*(leads.get(name, ()) for name in found)) - reached[start]
    groups = ([end for end in ends if start in reached.get(end, ())] for start, ends in reached.items())
    return {tuple(sorted(group)) for group in groups if group}


def folder_includes(root):
    """An include that crosses between two subfolders of one folder, as the pair of those subfolders."""
    for names in includes(root):
        folders = [Path(name).parent.parts for name in names]
        shared = len(Path(os.path.commonpath(names)).parts)
        if shared < min(map(len, folders)) and names not in EXCEPTIONS:
            yield tuple("/".join(parts[: shared + 1]) for parts in folders)


def test_includes_run_one_way():
    assert wrong_way(ROOT) == set()


def test_no_includes_form_a_circle():
    assert circles(includes(ROOT)) == set()
    assert circles(folder_includes(ROOT)) <= KNOWN_CIRCLES


def test_circles_of_files_and_of_folders_are_found(tmp_path):
    files = {
        "text/a/one.h": "text/a/two.h",
        "text/a/two.h": "text/a/one.h",
        "text/a/three.c": "text/b/deep/four.h",
        "text/b/deep/four.h": "text/c/five.h",
        "text/c/five.h": "text/a/one.h",
        "text/d/six.h": "text/a/one.h",
    }
    for name, header in files.items():
        (tmp_path / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "src" / name).write_text(f'#include "{header}"\n')
    root = tmp_path.resolve()
    assert circles(includes(root)) == {("src/text/a/one.h", "src/text/a/two.h")}
    assert circles(folder_includes(root)) == {("src/text/a", "src/text/b", "src/text/c")}


@pytest.mark.parametrize(
    ("file", "spelling", "header"),
    [
        ("src/base/new.c", '"format/types.h"', "src/format/types.h"),
        ("src/cpu/new.h", '"cuda/device.h"', "src/cuda/device.h"),
        ("src/cuda/new.cuh", '"../executor/steps.h"', "src/executor/steps.h"),
        ("src/text/new.c", '"cpu/host.h"', "src/cpu/host.h"),
        ("cli/new.c", "<base/error.h>", "src/base/error.h"),
    ],
)
def test_an_include_the_wrong_way_is_found(file, spelling, header, tmp_path):
    for name in (file, header):
        (tmp_path / name).parent.mkdir(parents=True)
    shutil.copy(ROOT / header, tmp_path / header)
    (tmp_path / file).write_text(f"#include {spelling}\n")
    assert wrong_way(tmp_path.resolve()) == {(file, header)}
