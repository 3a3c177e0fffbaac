filegroup(
    name = "programs",
    srcs = [
        "//client/cli:rankfold",
        "//server:rankfold-server",
        "//server/worker:rankfold-worker",
    ],
)
