"""Message classes for MetaGraphs and SavedModels: tensorboard's definitions, and ours from protos/.

They live in a pool of their own, so that they clash with nothing when TensorFlow is imported too.
There they have TensorFlow's package name, which text needs: it spells an Any by its type's full name.
"""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import DescriptorProto, FileDescriptorProto, FileDescriptorSet


def message_class(name: str) -> Any:
    """The class of one of TensorFlow's messages, such as "SavedModel"."""
    return message_factory.GetMessageClass(pool().FindMessageTypeByName(f"tensorflow.{name}"))


@cache
def pool() -> Any:
    """The pool that holds the classes."""
    ours = FileDescriptorSet.FromString(Path(__file__).with_name("descriptors.pb").read_bytes())
    private = descriptor_pool.DescriptorPool()
    for file in (*tensorboard_files(), *ours.file):
        file.package = file.package.replace("tensorboard", "tensorflow")
        _rename_package(file.message_type)
        private.Add(file)
    return private


def tensorboard_files() -> list[FileDescriptorProto]:
    """The definitions of a MetaGraph and all that it holds, each after its imports."""
    from tensorboard.compat.proto import meta_graph_pb2, variable_pb2

    files: dict[str, FileDescriptorProto] = {}

    def add(descriptor: Any) -> None:
        if descriptor.name not in files:
            for imported in descriptor.dependencies:
                add(imported)
            files[descriptor.name] = FileDescriptorProto.FromString(descriptor.serialized_pb)

    add(meta_graph_pb2.DESCRIPTOR)
    add(variable_pb2.DESCRIPTOR)
    return list(files.values())


def _rename_package(messages: Iterable[DescriptorProto]) -> None:
    for message in messages:
        _rename_package(message.nested_type)
        for field in message.field:
            if field.type_name:
                field.type_name = field.type_name.replace(".tensorboard.", ".tensorflow.")
