"""The C++ programs and the Python package each read specs, model folders and rows.

Each file here has one table of cases for one of those, and puts every case to both.
"""

import pytest

import rankfold


@pytest.fixture
def client(shared):
    with rankfold.Client(shared.address) as connected:
        yield connected
