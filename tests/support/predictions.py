"""Compares lines of `rankfold predict`."""

import pytest


def assert_same_predictions(actual, expected):
    """`expected` is the command's. Python's rows have no `line`."""
    assert len(actual) == len(expected) > 0
    for mine, theirs in zip(actual, expected, strict=True):
        assert mine.get("line", theirs["line"]) == theirs["line"]
        for key in theirs.keys() - {"line", "label"}:
            # A loss is good to 1e-4, and so its exponential to that share.
            tolerance = {"rel": 2e-4} if key == "perplexity" else {"abs": 1e-4, "rel": 1e-5}
            assert mine[key] == pytest.approx(theirs[key], **tolerance), (key, theirs)
        if "label" in theirs:
            # Rounding may break a tie either way.
            shares = theirs["probabilities"]
            assert shares[mine["label"]] == pytest.approx(shares[theirs["label"]], abs=2e-4)
