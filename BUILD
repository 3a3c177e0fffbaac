filegroup(
    name = "programs",
    srcs = [
        "//client/cli:rankfold",
        "//server:rankfold-server",
        "//server/arrow:rankfold-arrow",
        "//server/worker:rankfold-worker",
    ],
)
