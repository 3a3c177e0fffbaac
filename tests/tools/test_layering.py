import pytest

from tools.layering import Target, faults


@pytest.mark.parametrize(
    ("included", "fault"),
    [
        ('"top.h"', None),
        ('"middle.h"', None),
        ("<vector>", None),
        ('"bottom.h"', "add //:bottom to the deps of //:top"),
        ('"rankfold/job.pb.h"', "add //proto:messages to the deps of //:top"),
        ("<ATen/core/Tensor.h>", "add @env//:torch to the deps of //:top"),
        ('"private.h"', "no target has in its hdrs"),
    ],
)
def test_only_a_direct_dependency_may_be_included(tmp_path, included, fault):
    for name in ["top.h", "middle.h", "bottom.h", "private.h"]:
        (tmp_path / name).touch()
    (tmp_path / "top.cc").write_text(f"#include {included}\n")
    targets = [
        Target("//:top", ["top.cc"], ["top.h"], ["//:middle"]),
        Target("//:middle", ["private.h"], ["middle.h"], ["//:bottom", "@env//:torch"]),
        Target("//:bottom", [], ["bottom.h"], ["//proto:messages"]),
        Target("//proto:messages", [], ["proto/rankfold/job.pb.h"], []),
    ]
    found = faults(targets, tmp_path)
    assert [fault in line for line in found] == ([True] if fault else [])
