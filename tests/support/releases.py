"""The releases that tests/fixtures/pin_release.py has pinned."""

import json
import tarfile

import pytest

from tools.server import ROOT


class Release:
    def __init__(self, folder):
        self.folder = folder
        self.contents = json.loads((folder / "contents.json").read_text())

    def __str__(self):
        return self.folder.name

    def unpack(self, folder):
        """Leaves state/, models/, recorded/ and the data there."""
        with tarfile.open(self.folder / "stored.tar.xz") as archive:
            archive.extractall(folder, filter="data")
        return folder


RELEASES = [Release(path.parent) for path in sorted(ROOT.glob("tests/fixtures/*/contents.json"))]


def each_job(*kinds):
    """Parametrises a test by `release` and `job_id`, for these keys of contents.json."""
    cases = [(r, job_id) for r in RELEASES for kind in kinds for job_id in r.contents[kind]]
    return pytest.mark.parametrize(("release", "job_id"), cases, ids=str)


def recorded(folder, job_id, kind):
    """What the release said, in an unpacked archive."""
    return json.loads((folder / "recorded" / f"{job_id}.{kind}.json").read_text())
