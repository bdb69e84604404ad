#!/usr/bin/env python3
"""Compares the public interface of C, Python and the command with its baseline, tests/interface.txt.

The interface is a set of facts, a line each, worded so that compatible growth only adds lines. A line that is
gone is thus a break, which passes only if CHANGELOG.md names it. docs/compatibility.md has the rules.
"""

import argparse
import ast
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BASELINE = ROOT / "tests/interface.txt"
BINDINGS = ROOT / "rust/tamis-sys/src/bindings.rs"
CHANGELOG = ROOT / "CHANGELOG.md"
HEADING = (
    "# The released interface, on 64-bit Linux. Only scripts/interface.py --record may change this file."
)
C_SOURCE = "#include <tamis/tamis.h>\n"
# Kernels read arrays of it.
NEVER_GROWS = {"tamis_sampling"}


def output_of(*words: str | Path, source: str = "") -> str:
    return subprocess.run(words, input=source, stdout=subprocess.PIPE, text=True, check=True).stdout


def split_declaration(text: str) -> tuple[str, str]:
    """The name and type of a variable, a function or a pointer to one. Parameters lose their names."""
    if function := re.fullmatch(r"(.*?)(?:\(\*(\w+)\)|(\w+))\((.*)\)", text):
        result, pointer, name, parameters = function.groups()
        types = [p if p == "void" else split_declaration(p)[1] for p in re.split(r", ?", parameters)]
        return pointer or name, f"{result}{'(*)' if pointer else ''}({', '.join(types)})"
    if variable := re.fullmatch(r"([\w *]+[ *])(\w+)", text):
        return variable[2], variable[1].strip()
    raise ValueError(f"cannot read the declaration: {text}")


def fields_of(body: str) -> Iterator[tuple[str, str]]:
    for declaration in filter(None, re.split(r" ?; ?", body.strip())):
        first, *others = [declaration] if "(" in declaration else declaration.split(", ")
        name, kind = split_declaration(first)
        yield name, kind
        yield from (split_declaration(f"{kind.rstrip(' *')} {other}") for other in others)


def printed(format_text: str, *values: str) -> str:
    """The C statement that prints one fact."""
    return f'printf("{format_text}\\n"{"".join(f", (long long)({value})" for value in values)});'


def struct_facts(struct: str, body: str, macros: str) -> Iterator[str]:
    fields = list(fields_of(body))
    initializer = re.search(rf"{{ ?(sizeof\({struct}\).*?) ?}}", macros)
    values = initializer[1].split(", ") if initializer else []
    sizes = [f"sizeof((({struct} *)0)->{name})" for name, _ in fields]
    yield f'_Static_assert(sizeof({struct}) == {" + ".join(sizes)}, "{struct} has implicit padding");'
    for index, (name, kind) in enumerate(fields):
        start = f", starts as {values[index]}" if index < len(values) else ""
        # A reserved field may get a name and a meaning. The offsets around it hold its place.
        if not name.startswith("reserved"):
            fact = f"field {struct}.{name}: {kind}, %lld bytes at %lld{start}"
            yield printed(fact, sizes[index], f"offsetof({struct}, {name})")
    if struct in NEVER_GROWS:
        yield printed(f"size {struct}: %lld", f"sizeof({struct})")


def declaration_facts(text: str, macros: str) -> Iterator[str]:
    if enumeration := re.fullmatch(r"enum {(.*)}", text):
        for name in re.findall(r"(?:^|,) ?(\w+)", enumeration[1]):
            yield printed(f"constant {name}: %lld", name)
    elif struct := re.fullmatch(r"typedef struct \w+ {(.*)} (\w+)", text):
        yield from struct_facts(struct[2], struct[1], macros)
    else:
        name, kind = split_declaration(re.sub(r"^(typedef|__attribute__\S+|static inline) ", "", text))
        yield printed(f"{'type' if text.startswith('typedef') else 'function'} {name}: {kind}")


def c_declarations(include: Path) -> tuple[list[str], str]:
    """The declarations of tamis.h, each on a line and without its semicolon, and the lines of its macros."""
    preprocessed = output_of("cc", "-E", "-dD", "-I", include, "-xc", "-", source=C_SOURCE)
    _, *parts = re.split(r'^# \d+ "(.*)".*$', preprocessed, flags=re.MULTILINE)
    ours = "".join(parts[i + 1] for i in range(0, len(parts), 2) if parts[i].startswith(str(include)))
    macros = "\n".join(re.findall(r"^#define (\w+(?<!_H)\b.*)", ours, re.MULTILINE))
    code = " ".join(re.sub(r"^#.*", "", ours, flags=re.MULTILINE).split())
    return re.findall(r" ?((?:[^;{]|{[^}]*})+);", code), macros


def c_facts(include: Path) -> list[str]:
    """Numbers come from the compiler, through a program that prints every fact."""
    declarations, macros = c_declarations(include)
    # That header needs an MPI, and its one function is compiled into the caller.
    inline = re.findall(
        r"(static inline [^(]*tamis_transport_mpi\(.*);", (include / "tamis/mpi.h").read_text()
    )
    declarations.append(" ".join(inline[0].split()))
    statements = [statement for text in declarations for statement in declaration_facts(text, macros)]
    program = f"{C_SOURCE}#include <stdio.h>\nint main(void) {{\n" + "\n".join(statements) + "\n}\n"
    with tempfile.TemporaryDirectory() as folder:
        output_of("cc", "-I", include, "-xc", "-", "-o", f"{folder}/facts", source=program)
        facts = output_of(f"{folder}/facts").splitlines()
    return facts + [f"macro {line.split()[0]}" for line in macros.splitlines()]


def library_facts(library: Path) -> list[str]:
    symbols = output_of("nm", "--dynamic", "--defined-only", library).splitlines()
    soname = re.findall(r"\(SONAME\).*\[(.*)\]", output_of("readelf", "--dynamic", library))
    return [f"soname {name}" for name in soname] + [f"symbol {line.split()[-1]}" for line in symbols]


def argument_facts(name: str, arguments: ast.arguments) -> Iterator[str]:
    positional = arguments.posonlyargs + arguments.args
    defaults = [*[None] * (len(positional) - len(arguments.defaults)), *arguments.defaults]
    pairs = zip(positional + arguments.kwonlyargs, defaults + arguments.kw_defaults, strict=True)
    required = []
    for index, (argument, default) in enumerate(pairs):
        if default is None:
            required.append(argument.arg)
        else:
            place = f"argument {index}" if index < len(positional) else "keyword"
            yield f"python {name}: {place} {argument.arg} = {ast.unparse(default)}"
    rest = ["*"] * bool(arguments.vararg) + ["**"] * bool(arguments.kwarg)
    yield f"python {name}({', '.join(required)})"
    if rest:  # a line of its own, since a function may gain them
        yield f"python {name}({', '.join(required + rest)})"


def definition_facts(prefix: str, body: list[ast.stmt]) -> Iterator[str]:
    for node in body:
        if isinstance(node, ast.FunctionDef) and not re.match(r"_[^_]", node.name):
            if "overload" not in map(ast.unparse, node.decorator_list):
                yield from argument_facts(f"{prefix}.{node.name}", node.args)
        elif isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            fields = [ast.unparse(item.target) for item in node.body if isinstance(item, ast.AnnAssign)]
            for index, field in enumerate(field for field in fields if not field.startswith("_")):
                yield f"python {prefix}.{node.name}: field {index} {field}"
            yield from definition_facts(f"{prefix}.{node.name}", node.body)


def python_facts(package: Path) -> list[str]:
    """Read from the source, so that it takes neither the extension nor PyTorch."""

    def body_of(module: str) -> list[ast.stmt]:
        return ast.parse((package / f"{module}.py").read_text()).body

    facts = []
    for node in body_of("__init__"):
        if isinstance(node, ast.ImportFrom) and node.module != "_native":
            names = {alias.name for alias in node.names}
            exported = [item for item in body_of(str(node.module)) if getattr(item, "name", None) in names]
            facts += list(definition_facts("tamis", exported))
    # Model.generate and Model.chat pass their other keywords on to this class.
    plan = next(node for node in body_of("_generation") if getattr(node, "name", None) == "Plan")
    keywords = next(node.args for node in ast.walk(plan) if isinstance(node, ast.FunctionDef))
    facts += [fact for fact in argument_facts("tamis.Model settings", keywords) if " keyword " in fact]
    # The rest of Settings constrain the text, and are None unless given.
    settings = next(node for node in body_of("_generation") if getattr(node, "name", None) == "Settings")
    typed = [ast.unparse(node.target) for node in ast.walk(settings) if isinstance(node, ast.AnnAssign)]
    planned = [argument.arg for argument in keywords.kwonlyargs]
    facts += [f"python tamis.Model settings: keyword {name} = None" for name in typed if name not in planned]
    loaders = [node for node in body_of("_transformers") if getattr(node, "name", None) == "load_gguf"]
    return facts + list(definition_facts("tamis.torch", body_of("torch") + loaders))


def command_facts(command: Path) -> Iterator[str]:
    for name in re.findall(r"^  (\w+) ", output_of(command, "--help").split("\n\n")[2], re.MULTILINE):
        yield f"command {name}"
        for forms in re.findall(
            r"^  (-[\w-]+(?:, -[\w-]+)*)", output_of(command, name, "--help"), re.MULTILINE
        ):
            yield from (f"command {name} {flag}" for flag in forms.split(", "))


def current_facts(root: Path, build: Path) -> list[str]:
    facts = [*c_facts(root / "include"), *library_facts(build / "libtamis.so")]
    facts += [*python_facts(root / "python/tamis"), *command_facts(build / "tamis")]
    return list(dict.fromkeys(facts))


def names_in(fact: str) -> set[str]:
    """What an upgrade step must mention to cover a fact."""
    kind, subject, *rest = re.split(r":? ", fact.partition("(")[0])
    if kind == "command":
        return {subject, *rest}
    if kind == "python" and rest:
        return {subject, rest[1 if rest[0] == "keyword" else 2]}
    return {subject}


def upgrade_steps() -> list[set[str]]:
    """The names in backticks of each upgrade step that is not released yet."""
    unreleased = CHANGELOG.read_text().partition("\n## Unreleased\n")[2].partition("\n## ")[0]
    items = unreleased.partition("\n### Upgrading\n")[2].partition("\n### ")[0].split("\n- ")[1:]
    return [set(re.findall(r"[\w.-]+", " ".join(re.findall(r"`([^`]*)`", item)))) for item in items]


def differences(facts: list[str]) -> tuple[list[str], list[str]]:
    """The baseline's facts that no longer hold, and the facts that it lacks."""
    recorded = BASELINE.read_text().splitlines()[1:]
    return [fact for fact in recorded if fact not in facts], [fact for fact in facts if fact not in recorded]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    parser.add_argument("--record", action="store_true", help="add what is new, unless something is broken")
    arguments = parser.parse_args()
    facts = current_facts(ROOT, arguments.build.resolve())
    gone, new = differences(facts)
    steps = upgrade_steps()
    broken = [fact for fact in gone if not any(names_in(fact) <= step for step in steps)]
    if arguments.record and not broken:
        BASELINE.write_text("\n".join([HEADING, *facts, ""]))
        BINDINGS.parent.mkdir(parents=True, exist_ok=True)
        BINDINGS.write_text(output_of(sys.executable, ROOT / "scripts/rust_bindings.py"))
        return 0
    for fact in gone:
        if fact in broken:
            names = " and ".join(f"`{name}`" for name in sorted(names_in(fact)))
            print(f"broken, so restore it, or name {names} in an upgrade step in CHANGELOG.md: {fact}")
        else:
            print(f"gone as the changelog says, so drop it with --record: {fact}")
    for fact in new:
        print(f"new, so add it with --record: {fact}")
    return 1 if gone or new else 0


if __name__ == "__main__":
    sys.exit(main())
