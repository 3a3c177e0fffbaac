"""Stands in for rules_java, which Bazel loads although nothing here is Java."""

def local_java_repository(**_kwargs):
    pass
