package_group(
    name = "users",
    packages = [
        "//core/...",
        "//server/...",
        "//tests/...",
    ],
)

# The packages that may link LibTorch. The server and the CLI are not among them.
package_group(
    name = "trainers",
    packages = [
        "//core/assess",
        "//core/distil",
        "//core/infer",
        "//core/io",
        "//core/layers",
        "//core/methods",
        "//core/nn",
        "//core/optim",
        "//core/phases",
        "//core/tasks",
        "//core/train",
        "//server/worker",
        "//tests/...",
        "//tools/bench",
    ],
)
