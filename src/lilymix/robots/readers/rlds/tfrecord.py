"""TFRecord files of `tf.train.Example` messages, read without TensorFlow.

A record is its length (8 bytes), that length's checksum (4), the data, and the data's checksum (4), little-endian.
"""

import struct
from functools import cache
from pathlib import Path
from typing import Any

import google_crc32c
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from lilymix.errors import LilymixError
from lilymix.robots.limits import MAX_RECORD_BYTES, check_limit
from lilymix.robots.readers.files import reading, refuse_placeholder

_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")
_AGAIN = "Copy or download it again."


def masked_crc(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def index_records(path: Path) -> list[tuple[int, int]]:
    """The offset and length of each record's data. Only the headers are read."""
    refuse_placeholder(path)
    records: list[tuple[int, int]] = []
    offset, size = 0, path.stat().st_size
    with reading(path, "TFRecord"), path.open("rb", buffering=0) as file:
        while offset < size:
            file.seek(offset)
            header = file.read(_HEADER.size)
            length, checksum = _HEADER.unpack(header.ljust(_HEADER.size))
            if len(header) == _HEADER.size:
                if masked_crc(header[:8]) != checksum:
                    cause = f"is damaged: record {len(records)} fails its checksum" if records else "is not a TFRecord"
                    raise LilymixError(f"{path} {cause}. {_AGAIN}")
                what = f"{path}: the size in bytes of record {len(records)}"
                check_limit(length, MAX_RECORD_BYTES, what, "Store shorter episodes or smaller images.")
            start, offset = offset + _HEADER.size, offset + _HEADER.size + length + _CHECKSUM.size
            if offset > size:
                raise LilymixError(f"{path} is a truncated TFRecord: it ends inside record {len(records)}. {_AGAIN}")
            records.append((start, length))
    return records


def read_example(path: Path, offset: int, length: int) -> dict[str, Any]:
    """One record's features by key. Each is a `bytes_list`, a `float_list` or an `int64_list`."""
    with reading(path, "TFRecord"), path.open("rb") as file:
        file.seek(offset)
        data, checksum = file.read(length), file.read(_CHECKSUM.size)
    if checksum != _CHECKSUM.pack(masked_crc(data)):
        raise LilymixError(f"{path} is damaged: the record at byte {offset:,} fails its checksum. {_AGAIN}")
    try:
        example = example_class().FromString(data)
    except message.DecodeError as error:
        raise LilymixError(f"{path}: the record at byte {offset:,} is not a tf.train.Example.") from error
    return {entry.key.decode(errors="replace"): entry.value for entry in example.features.feature}


@cache
def example_class() -> Any:
    """The message class, declared here to match TensorFlow's example.proto on the wire."""
    field = descriptor_pb2.FieldDescriptorProto
    one, many = field.LABEL_OPTIONAL, field.LABEL_REPEATED
    messages: dict[str, list[tuple[str, Any, Any]]] = {
        "BytesList": [("value", many, field.TYPE_BYTES)],
        "FloatList": [("value", many, field.TYPE_FLOAT)],
        "Int64List": [("value", many, field.TYPE_INT64)],
        "Feature": [
            ("bytes_list", one, "BytesList"),
            ("float_list", one, "FloatList"),
            ("int64_list", one, "Int64List"),
        ],
        "Entry": [("key", one, field.TYPE_BYTES), ("value", one, "Feature")],
        "Features": [("feature", many, "Entry")],
        "Example": [("features", one, "Features")],
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in messages.items():
        declared = file.message_type.add(name=name)
        for number, (field_name, label, kind) in enumerate(fields, 1):
            of_type = {"type": field.TYPE_MESSAGE, "type_name": f".{kind}"} if isinstance(kind, str) else {"type": kind}
            declared.field.add(name=field_name, number=number, label=label, **of_type)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
