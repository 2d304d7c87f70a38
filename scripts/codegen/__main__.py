"""Writes the code that follows from the operators' schema. See docs/adding-an-operator.md."""

import argparse
import subprocess
import sys
from pathlib import Path

from . import cli, cpp_client, python, server
from .descriptors import compile_protos
from .schema import SchemaError, read_choices, read_operators

ROOT = Path(__file__).resolve().parents[2]
NOTICE = "Generated from proto/matlane/v1/operators.proto by `./run generate`. Do not edit."


def formatted(path: str, content: bytes) -> bytes:
    if path.endswith(".py"):
        command = ["ruff", "format", "--no-cache", "--stdin-filename", path]
    elif path.endswith((".h", ".cc")):
        command = ["clang-format", f"--assume-filename={path}"]
    else:
        return content
    return subprocess.check_output(command, input=content, cwd=ROOT)


def generate(protos: Path) -> dict[str, bytes]:
    """Each generated file by its path in the repository."""
    files = compile_protos(protos)
    operators = read_operators(files)
    generated = {python.DESCRIPTORS: python.descriptors(files)}
    texts = cpp_client.choices_header(read_choices(files))
    for target in server, cpp_client, cli, python:
        texts |= target.files(operators)
    for path, text in texts.items():
        marker = "#" if path.endswith(".py") else "//"
        generated[path] = formatted(path, f"{marker} {NOTICE}\n\n{text}".encode())
    return generated


def is_stale(path: str, content: bytes) -> bool:
    # Formatted again, since another version of the formatter may have written it.
    return not (ROOT / path).exists() or formatted(path, (ROOT / path).read_bytes()) != content


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run generate", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if stale")
    parser.add_argument("--protos", type=Path, default=ROOT / "proto", help="the proto folder")
    arguments = parser.parse_args()
    try:
        generated = generate(arguments.protos)
    except SchemaError as error:
        sys.exit(str(error))
    stale = [path for path, content in generated.items() if is_stale(path, content)]
    if arguments.check and stale:
        sys.exit(f"These files are stale, so run ./run generate: {', '.join(stale)}")
    # The others keep their times, and so are not compiled again.
    for path in stale:
        (ROOT / path).write_bytes(generated[path])
        print(path)


if __name__ == "__main__":
    main()
