"""Protobuf message classes from the text of .proto files, as a producer's build would make them."""

import tempfile
from importlib import resources
from pathlib import Path

from confluent_kafka.schema_registry.confluent import meta_pb2
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.type import date_pb2
from grpc_tools import protoc


def message_classes(files):
    """`files` has texts by name. Return a function that finds a class by its message's full name."""
    others = (descriptor_pb2, meta_pb2, decimal_pb2, date_pb2)
    given = [descriptor_pb2.FileDescriptorProto.FromString(it.DESCRIPTOR.serialized_pb) for it in others]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        (folder / "in").write_bytes(descriptor_pb2.FileDescriptorSet(file=given).SerializeToString())
        flags = [f"-I{folder}", f"-I{resources.files('grpc_tools') / '_proto'}", "--include_imports"]
        flags += [f"--descriptor_set_in={folder}/in", f"--descriptor_set_out={folder}/out"]
        assert protoc.main(["protoc", *flags, *files]) == 0
        compiled = descriptor_pb2.FileDescriptorSet.FromString((folder / "out").read_bytes())
    pool = descriptor_pool.DescriptorPool()
    for file in compiled.file:
        pool.AddSerializedFile(file.SerializeToString())
    return lambda name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name))
