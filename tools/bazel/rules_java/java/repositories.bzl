"""Stands in for rules_java, which Bazel loads although nothing here is Java."""

def rules_java_dependencies():
    pass

def rules_java_toolchains():
    pass
