"""The programs with all their libraries, LibTorch's too, for machines without Python."""

import shutil
import tarfile
import tempfile
from pathlib import Path

from tools.package.layout import (
    ARROW_READER,
    CPU_PROGRAMS,
    CUDA_WORKER,
    JINJA,
    LIBRARIES,
    LICENCES,
    lay_out,
    output,
)

COMPLETIONS = {
    "bash": "share/bash-completion/completions/rankfold",
    "zsh": "share/zsh/site-functions/_rankfold",
    "fish": "share/fish/vendor_completions.d/rankfold.fish",
}


def lay_out_whole(root: Path, cuda: bool) -> None:
    lay_out(root, cuda, with_torch=True)
    for shell, name in COMPLETIONS.items():
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text(output(root / "bin" / "rankfold", "completion", shell))


def install(prefix: Path, cuda: bool) -> None:
    """Lays everything out first, so that a failure leaves an earlier installation whole."""
    with tempfile.TemporaryDirectory(prefix=".rankfold-", dir=prefix) as scratch:
        new = Path(scratch, "new")
        lay_out_whole(new, cuda)
        # What an installation owns, and so may replace whole.
        parts = [
            LIBRARIES,
            LICENCES,
            *COMPLETIONS.values(),
            f"bin/{JINJA}",
            *(f"bin/{program.name}" for program in (*CPU_PROGRAMS, ARROW_READER, CUDA_WORKER)),
        ]
        for number, part in enumerate(parts):
            (prefix / part).parent.mkdir(parents=True, exist_ok=True)
            if (prefix / part).exists():
                shutil.move(prefix / part, Path(scratch, str(number)))
            if (new / part).exists():
                shutil.move(new / part, prefix / part)


def anonymous(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def archive(out: Path, cuda: bool) -> Path:
    version = output(CPU_PROGRAMS[0], "--version").strip()
    name = f"rankfold-{version}-linux-x86_64{'-cuda' if cuda else ''}"
    with tempfile.TemporaryDirectory(prefix=".rankfold-", dir=out) as scratch:
        lay_out_whole(Path(scratch, name), cuda)
        with tarfile.open(Path(scratch, "part"), "w:gz", compresslevel=2) as file:
            file.add(Path(scratch, name), name, filter=anonymous)
        return Path(scratch, "part").replace(out / f"{name}.tar.gz")
