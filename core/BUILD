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
        "//core/io",
        "//core/layers",
        "//core/methods",
        "//core/models",
        "//core/optim",
        "//core/train",
        "//server/worker",
        "//tests/...",
        "//tools/bench",
    ],
)
