#!/usr/bin/env python3
"""Prints the declarations of tamis-sys, from the public headers. interface.py --record saves them."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from interface import C_SOURCE, ROOT, c_declarations, fields_of, output_of, split_declaration

HEADING = "// Generated from include/tamis/ by scripts/interface.py --record. Do not edit it."
SCALARS = {
    "void": "c_void",
    "char": "c_char",
    "int": "c_int",
    "size_t": "usize",
    "float": "f32",
    "double": "f64",
}
KEYWORDS = {
    "as",
    "box",
    "final",
    "fn",
    "impl",
    "in",
    "let",
    "loop",
    "match",
    "mod",
    "move",
    "ref",
    "type",
    "use",
}


def identifier(name: str) -> str:
    return f"{name}_" if name in KEYWORDS else name


def result_of(c_type: str) -> str:
    return "" if c_type.strip() == "void" else f" -> {rust_type(c_type)}"


def rust_type(c_type: str) -> str:
    if function := re.fullmatch(r"(.*?)\(\*\)\((.*)\)", c_type):
        parameters = ", ".join(rust_type(each) for each in function[2].split(", ") if each != "void")
        return f'Option<unsafe extern "C" fn({parameters}){result_of(function[1])}>'
    pointee, star, _ = c_type.rpartition("*")
    if star:
        return f"*{'const' if 'const' in pointee.rpartition('*')[2].split() else 'mut'} {rust_type(pointee)}"
    [name] = [word for word in c_type.split() if word not in ("const", "struct")]
    if integer := re.fullmatch(r"(u?)int(\d+)_t", name):
        return f"{integer[1] or 'i'}{integer[2]}"
    return name if name.startswith("tamis_") else SCALARS[name]


def function_line(text: str) -> str:
    result, name, listed = re.findall(r"^__attribute__\S+ (.*?)(\w+)\((.*)\)$", text)[0]
    parameters = [split_declaration(each) for each in re.split(r", ?", listed.strip()) if each != "void"]
    named = ", ".join(f"{identifier(name)}: {rust_type(kind)}" for name, kind in parameters)
    return f"    pub fn {name}({named}){result_of(result)};"


def sizes_in_c(include: Path, structs: list[str]) -> dict[str, str]:
    prints = "".join(f'printf("%zu\\n", sizeof({name}));' for name in structs)
    program = f"{C_SOURCE}#include <stdio.h>\nint main(void) {{ {prints} }}"
    with tempfile.TemporaryDirectory() as folder:
        output_of("cc", "-I", include, "-xc", "-", "-o", f"{folder}/sizes", source=program)
        return dict(zip(structs, output_of(f"{folder}/sizes").split(), strict=True))


def type_lines(declarations: list[str], sizes: dict[str, str]) -> Iterator[str]:
    """The constants that follow an integer type are of that type, and the others are u32 unless negative."""
    for previous, text in zip(["", *declarations], declarations, strict=False):
        if enumeration := re.fullmatch(r"enum {(.*)}", text):
            named = re.fullmatch(r"typedef int32_t (\w+)", previous)
            for name, value in (each.split("=") for each in enumeration[1].split(",") if each.strip()):
                kind = named[1] if named else "i32" if value.strip().startswith("-") else "u32"
                yield f"pub const {name.strip()}: {kind} = {value.strip()};"
        elif struct := re.fullmatch(r"typedef struct \w+ {(.*)} (\w+)", text):
            name = struct[2]
            yield f"\n#[repr(C)]\n#[derive(Clone, Copy, Debug)]\npub struct {name} {{"
            yield from (
                f"    pub {identifier(field)}: {rust_type(kind)}," for field, kind in fields_of(struct[1])
            )
            yield f"}}\nconst _: () = assert!(size_of::<{name}>() == {sizes[name]});"
            if any(f" {name}_init(" in each for each in declarations):
                yield f"default_from!({name}, {name}_init);"
        elif opaque := re.fullmatch(r"typedef struct \w+ (\w+)", text):
            yield f"opaque!({opaque[1]});"
        elif not text.startswith("__attribute__"):
            name, kind = split_declaration(text.removeprefix("typedef "))
            yield f"pub type {name} = {rust_type(kind)};"


def main() -> None:
    include = ROOT / "include"
    declarations, macros = c_declarations(include)
    structs = [text.rpartition(" ")[2] for text in declarations if re.match(r"typedef struct \w+ {", text)]
    numbers = re.findall(r"^(\w+) (\d+)$", macros, re.MULTILINE)
    print(HEADING, *(f"pub const {name}: u32 = {value};" for name, value in numbers), sep="\n")
    print(*type_lines(declarations, sizes_in_c(include, structs)), sep="\n")
    functions = [function_line(text) for text in declarations if text.startswith("__attribute__")]
    print('\nextern "C" {', *functions, "}", sep="\n")


if __name__ == "__main__":
    main()
