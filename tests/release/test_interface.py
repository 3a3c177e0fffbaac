"""What a release's docs show must stay. Additions are free."""

import copy
import subprocess

import pytest
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorSet

from tests.support.interface import OBSERVERS, metric_facts, signature_facts, usage_facts
from tests.support.proto_interface import breaking_changes, public_descriptors
from tests.support.releases import RELEASES
from tools.server import PROGRAMS


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_the_protos_keep_all_that_was_released(release):
    released = FileDescriptorSet.FromString((release.folder / "api.binpb").read_bytes())
    assert len(released.file) >= 4
    assert breaking_changes(released, public_descriptors()) == []


@pytest.mark.parametrize("kind", OBSERVERS)
def test_the_programs_keep_all_that_was_released(kind, tmp_path):
    facts = OBSERVERS[kind](tmp_path)
    for release in RELEASES:
        lines = (release.folder / "interface.txt").read_text().splitlines()
        released = {line.split(": ", 1)[1] for line in lines if line.startswith(f"{kind}: ")}
        assert released
        assert sorted(released - facts) == [], f"lost since {release}"


class Protos:
    """A copy of the public descriptors, to be changed."""

    def __init__(self, descriptors):
        self.set = copy.deepcopy(descriptors)
        self.messages = {m.name: m for file in self.set.file for m in file.message_type}
        self.rpcs = next(file.service[0].method for file in self.set.file if file.service)
        self.states = self.messages["Job"].enum_type[0].value

    def field(self, message, name):
        return next(field for field in self.messages[message].field if field.name == name)

    def rpc(self, name):
        return next(rpc for rpc in self.rpcs if rpc.name == name)


@pytest.fixture(scope="module")
def descriptors():
    return public_descriptors()


@pytest.mark.parametrize(
    ("lost", "change"),
    [
        ("Job.owner", lambda p: p.messages["Job"].field.remove(p.field("Job", "owner"))),
        ("Job.owner", lambda p: setattr(p.field("Job", "owner"), "name", "user")),
        ("Job.owner", lambda p: setattr(p.field("Job", "owner"), "number", 999)),
        ("Job.owner", lambda p: setattr(p.field("Job", "owner"), "json_name", "user")),
        ("Job.owner", lambda p: setattr(p.field("Job", "owner"), "type", 12)),
        ("Job.owner", lambda p: setattr(p.field("Job", "owner"), "label", 3)),
        ("Job.plan", lambda p: setattr(p.field("Job", "plan"), "type_name", ".rankfold.v1.File")),
        ("Event.notice", lambda p: p.field("Event", "notice").ClearField("oneof_index")),
        ("Evaluation.auc", lambda p: p.field("Evaluation", "auc").ClearField("proto3_optional")),
        ("STATE_PENDING", lambda p: setattr(p.states[1], "number", 99)),
        ("STATE_PENDING", lambda p: p.states.pop(1)),
        ("GetJob(", lambda p: p.rpcs.remove(p.rpc("GetJob"))),
        ("GetJob(", lambda p: setattr(p.rpc("GetJob"), "output_type", ".rankfold.v1.Plan")),
        ("WatchJob(", lambda p: setattr(p.rpc("WatchJob"), "server_streaming", False)),
        ("UploadFile(", lambda p: setattr(p.rpc("UploadFile"), "client_streaming", False)),
    ],
)
def test_a_changed_proto_is_noticed(descriptors, lost, change):
    change(changed := Protos(descriptors))
    (complaint,) = breaking_changes(descriptors, changed.set)
    assert lost in complaint


def test_additions_to_the_protos_pass(descriptors):
    grown = Protos(descriptors)
    grown.messages["Job"].field.add(name="new", number=999, type=FieldDescriptorProto.TYPE_BOOL)
    grown.messages["Event"].field.add(name="new", number=999, oneof_index=0)
    grown.states.add(name="STATE_NEW", number=99)
    grown.rpcs.add(name="New")
    assert breaking_changes(descriptors, grown.set) == []


def test_a_changed_flag_is_noticed():
    text = subprocess.check_output([PROGRAMS / "rankfold", "export", "--help"], text=True)

    def lost(old, new):
        return usage_facts("export", text) - usage_facts("export", text.replace(old, new, 1))

    assert lost("--json", "--as-json") == {"export --json"}
    assert lost("--set KEY=VALUE", "--set ") == {"export --set VALUE"}
    assert lost("--set KEY=VALUE", "--set KEY=VALUE REQUIRED") == {"export requires --out MODEL"}
    assert lost("{hf", "{onnx") == {"export --format takes hf"}
    assert not lost("{hf", "{onnx,hf")
    assert not lost("OPTIONS:\n", "OPTIONS:\n          --new    More\n")


def test_a_changed_metric_is_noticed():
    text = '# TYPE rankfold_a counter\nrankfold_a{reason="hang",job_id="x"} 1\n'

    def lost(old, new):
        return metric_facts(text) - metric_facts(text.replace(old, new))

    assert lost("rankfold_a", "rankfold_b") == metric_facts(text)
    assert (
        lost("counter", "gauge") == lost("job_id", "id") == {"rankfold_a counter {job_id,reason}"}
    )
    assert lost("hang", "stall") == {"rankfold_a has reason=hang"}
    assert not lost('"x"} 1\n', '"y"} 2\n# TYPE rankfold_b gauge\nrankfold_b 1\n')


@pytest.mark.parametrize(
    ("function", "compatible"),
    [
        (lambda spec, out=None, *, wait=True, new=0: 0, True),
        (lambda spec, out=None, wait=True: 0, True),
        (lambda spec, out=None: 0, False),
        (lambda job, out=None, *, wait=True: 0, False),
        (lambda spec, *, out=None, wait=True: 0, False),
        (lambda spec, new=0, out=None, *, wait=True: 0, False),
        (lambda spec, out=None, *, wait=False: 0, False),
        (lambda spec, out=None, *, wait=True, new: 0, False),
    ],
)
def test_a_changed_signature_is_noticed(function, compatible):
    released = signature_facts("run", lambda spec, out=None, *, wait=True: 0)
    assert (released <= signature_facts("run", function)) == compatible
