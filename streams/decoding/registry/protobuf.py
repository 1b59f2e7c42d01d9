"""Protobuf, compiled from the .proto source that the registry serves, and read in its canonical JSON form."""

import io
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import fastavro
from confluent_kafka.schema_registry.confluent import meta_pb2
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.type import date_pb2

_MAIN_FILE = "tripcast-schema.proto"
_COMPILE_TIMEOUT_S = 60
# A schema may import Confluent's files and Google's common types without a reference.
_BUILT_IN_FILES = (descriptor_pb2.DESCRIPTOR, meta_pb2.DESCRIPTOR, decimal_pb2.DESCRIPTOR)
_GOOGLE_INCLUDE_DIRECTORY = Path(date_pb2.__file__).parents[2]


class ProtobufCodec:
    def __init__(self, schema: str, references: Mapping[str, str]) -> None:
        self._pool = descriptor_pool.DescriptorPool()
        files = _compile_files({**references, _MAIN_FILE: schema})
        for file in files:
            self._pool.Add(file)
        self._classes: dict[tuple[int, ...], Any] = {}
        self._add_classes(files[-1].message_type, files[-1].package, ())

    def decode_payload(self, payload: bytes) -> Any:
        """A scalar without presence has its default when it is unset, so that latitude 0 and `false` survive."""
        try:
            buffer = io.BytesIO(payload)
            indexes = tuple(_read_varint(buffer) for _ in range(_read_varint(buffer)))
            message = self._classes[indexes or (0,)].FromString(buffer.read())
            return json_format.MessageToDict(
                message,
                always_print_fields_with_no_presence=True,
                preserving_proto_field_name=True,
                descriptor_pool=self._pool,
            )
        except Exception as error:  # the libraries raise many types, and some quote the input
            raise ValueError(f"not valid Protobuf for its schema ({type(error).__name__})") from None

    def encode_payload(self, value: Any) -> bytes:
        """Encode `value` as the schema's first message."""
        return b"\0" + self._classes[(0,)](**value).SerializeToString()

    def _add_classes(self, message_types: Any, scope: str, parent_indexes: tuple[int, ...]) -> None:
        for index, message_type in enumerate(message_types):
            name, indexes = f"{scope}.{message_type.name}".lstrip("."), (*parent_indexes, index)
            self._classes[indexes] = message_factory.GetMessageClass(self._pool.FindMessageTypeByName(name))
            # The indexes count the messages in the source, which do not include those generated for map fields.
            declared_types = [nested for nested in message_type.nested_type if not nested.options.map_entry]
            self._add_classes(declared_types, name, indexes)


def _read_varint(buffer: io.BytesIO) -> Any:
    """Confluent writes the message indexes in zigzag encoding, as Avro writes a long."""
    return fastavro.schemaless_reader(buffer, "long", None)


def _compile_files(sources: Mapping[str, str]) -> Any:
    """The descriptors of `_MAIN_FILE` and its imports, in dependency order."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory).resolve()
        for name, source in sources.items():
            if not (path := (directory / "include" / name).resolve()).is_relative_to(directory / "include"):
                raise ValueError(f"the reference {name!r} is not a relative path")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(source, encoding="utf-8")
        built_in_files = [descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb) for file in _BUILT_IN_FILES]
        (directory / "built-in").write_bytes(descriptor_pb2.FileDescriptorSet(file=built_in_files).SerializeToString())
        options = ["-Iinclude", f"-I{_GOOGLE_INCLUDE_DIRECTORY}", "--descriptor_set_in=built-in", "--include_imports"]
        result = subprocess.run(
            [sys.executable, "-m", "grpc_tools.protoc", *options, "--descriptor_set_out=output", _MAIN_FILE],
            cwd=directory,
            capture_output=True,
            text=True,
            timeout=_COMPILE_TIMEOUT_S,
            check=False,
        )
        if result.returncode < 0:
            raise OSError(f"protoc was killed by signal {-result.returncode}")
        if result.returncode:
            raise ValueError(result.stderr.strip().partition("\n")[0])
        return descriptor_pb2.FileDescriptorSet.FromString((directory / "output").read_bytes()).file
