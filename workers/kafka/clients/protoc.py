"""Compiles a registry's Protobuf schemas, so that the journal holds all that their records need."""

import base64
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from confluent_kafka.schema_registry.common import protobuf as confluent_protobuf
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

OWN_FILE = "thalweg-registered-schema.proto"

_COMPILE_SECONDS = 30
_FILE_NAME = re.compile(r"(?!(.*/)?\.\.?(/|$))[\w.+ -]{1,200}(/[\w.+ -]{1,200}){0,15}")
_MAX_NAME_BYTES = 255  # as file systems allow
# Its library's log has times and process ids, and would crowd out the cause.
_NO_COMPLAINT = re.compile(r"^WARNING: |^[IW][0-9]{4} |: warning: ")
_BASE64 = re.compile(r"[A-Za-z0-9+/]+=*")


def compile_schemas(sources: Mapping[str, str]) -> list[str]:
    """Return the descriptors in base64, each after those that it imports, or raise a `ValueError`.

    `sources` has the files by the names under which they are imported, and `OWN_FILE`. Most registries give
    text, but some give back the descriptor that a client registered.
    """
    compiled = {file.name: file for file in _built_in() if file.name not in sources}
    with tempfile.TemporaryDirectory(prefix="thalweg-protoc-") as scratch:
        folder = Path(scratch) / "sources"
        folder.mkdir()
        for name, source in sources.items():
            is_plain = _FILE_NAME.fullmatch(name) and len(name.encode()) <= _MAX_NAME_BYTES
            if not is_plain or any(other.startswith(f"{name}/") for other in sources):
                raise ValueError(f"it imports {name[:100]!r}, which is no plain relative path")
            if _BASE64.fullmatch(source):
                compiled[name] = _descriptor(name, source)
            else:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(source, encoding="utf-8")
        (folder.parent / "in").write_bytes(FileDescriptorSet(file=compiled.values()).SerializeToString())
        _run_protoc(folder.parent)
        result = FileDescriptorSet.FromString((folder.parent / "out").read_bytes())
    return [base64.b64encode(file.SerializeToString()).decode() for file in result.file]


def _run_protoc(folder: Path) -> None:
    """In a process of its own, since it reports to standard error, and aborts on some schemas."""
    program = "import sys; from grpc_tools import protoc; sys.exit(protoc.main(sys.argv))"
    flags = [
        "--proto_path=sources",
        "--descriptor_set_in=in",
        "--descriptor_set_out=out",
        "--include_imports",
    ]
    command = [sys.executable, "-c", program, *flags, OWN_FILE]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=_COMPILE_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        raise ValueError(f"protoc did not compile it within {_COMPILE_SECONDS} s") from None
    lines = done.stderr.decode(errors="replace").splitlines()
    complaints = [line for line in lines if not _NO_COMPLAINT.search(line)]
    if done.stderr.startswith(b"Traceback"):  # The fault is the installation's, so the pipeline waits.
        raise RuntimeError(f"protoc does not start: {complaints[-1]}")
    if done.returncode:
        cause = " ".join(complaints[:2]).replace("sources/", "").replace(OWN_FILE, "the schema")
        raise ValueError(f"protoc refuses it: {cause}")


def _descriptor(name: str, source: str) -> FileDescriptorProto:
    try:
        file = FileDescriptorProto.FromString(base64.b64decode(source))
    except (DecodeError, ValueError):
        raise ValueError("it is neither a .proto file nor a descriptor in base64") from None
    file.name = name
    return file


def _built_in() -> Iterator[FileDescriptorProto]:
    """Confluent's serializers do not register Google's types or their own, so its client brings them."""
    modules: list[Any] = [item for name, item in vars(confluent_protobuf).items() if name.endswith("_pb2")]
    return (FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb) for module in modules)
