"""What a gRPC client can rely on in the public protos."""

import subprocess
import sysconfig
import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

from tools.server import ROOT


def public_descriptors():
    protos = ROOT / "proto"
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "api.binpb")
        includes = [f"-I{protos}", f"-I{sysconfig.get_path('purelib')}"]
        sources = sorted(protos.glob("rankfold/v1/*.proto"))
        subprocess.run(["protoc", *includes, f"--descriptor_set_out={out}", *sources], check=True)
        return FileDescriptorSet.FromString(out.read_bytes())


def _enum_facts(scope, enum):
    for value in enum.value:
        yield f"enum value {scope}.{enum.name}.{value.name} = {value.number}"


def _field_fact(scope, message, field):
    kind = field.type_name or FieldDescriptorProto.Type.Name(field.type)
    words = [FieldDescriptorProto.Label.Name(field.label), kind, f"JSON name {field.json_name}"]
    if field.proto3_optional:
        words.append("with presence")
    elif field.HasField("oneof_index"):
        words.append(f"in oneof {message.oneof_decl[field.oneof_index].name}")
    return f"field {scope}.{field.name} = {field.number}: {', '.join(words)}"


def _message_facts(scope, message):
    scope = f"{scope}.{message.name}"
    yield f"map entry {scope}" if message.options.map_entry else f"message {scope}"
    for field in message.field:
        yield _field_fact(scope, message, field)
    for enum in message.enum_type:
        yield from _enum_facts(scope, enum)
    for inner in message.nested_type:
        yield from _message_facts(scope, inner)


def _file_facts(file):
    for enum in file.enum_type:
        yield from _enum_facts(file.package, enum)
    for message in file.message_type:
        yield from _message_facts(file.package, message)
    for service in file.service:
        for rpc in service.method:
            request = "stream " * rpc.client_streaming + rpc.input_type
            response = "stream " * rpc.server_streaming + rpc.output_type
            yield f"rpc {file.package}.{service.name}.{rpc.name}({request}) returns ({response})"


def breaking_changes(released, current):
    """What `released` says and `current` no longer does, with the file that said it.

    Generated code is named after its file, so a move to another is a change too.
    """
    old, new = (
        {f"{file.name}: {fact}" for file in descriptors.file for fact in _file_facts(file)}
        for descriptors in (released, current)
    )
    return sorted(old - new)
