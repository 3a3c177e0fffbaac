# shellcheck shell=bash
# Sourced by ./run: installs the pinned environment once and activates it.

RANKFOLD_CACHE=${RANKFOLD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rankfold}
MICROMAMBA_VERSION=2.9.0-0
MICROMAMBA_URL=${MICROMAMBA_URL:-https://github.com/mamba-org/micromamba-releases/releases/download/$MICROMAMBA_VERSION/micromamba-linux-64}
MICROMAMBA_SHA256=${MICROMAMBA_SHA256:-366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3}

die() {
  echo "run: $*" >&2
  exit 1
}

# Prints the path of a conda client, downloading micromamba if there is none.
find_installer() {
  local name
  for name in micromamba mamba conda; do
    command -v "$name" && return
  done
  local binary=$RANKFOLD_CACHE/micromamba-$MICROMAMBA_VERSION/micromamba
  if [[ ! -x $binary ]]; then
    echo "Downloading micromamba $MICROMAMBA_VERSION" >&2
    mkdir -p "${binary%/*}"
    if command -v curl >/dev/null; then
      curl -fsSL --retry 3 -o "$binary.part" "$MICROMAMBA_URL"
    else
      wget -q -O "$binary.part" "$MICROMAMBA_URL"
    fi || die "cannot download $MICROMAMBA_URL; put micromamba, mamba or conda on PATH"
    if [[ $(sha256sum <"$binary.part") != "$MICROMAMBA_SHA256 "* ]]; then
      rm -f "$binary.part"
      die "$MICROMAMBA_URL does not have the expected SHA-256; put micromamba, mamba or conda on PATH"
    fi
    chmod +x "$binary.part"
    mv "$binary.part" "$binary"
  fi
  echo "$binary"
}

# Installs the packages that a file in this folder lists, and prints their prefix.
# That is named after the pins, so changing one makes a new environment.
install_environment() {
  [[ $(uname -sm) == "Linux x86_64" ]] || die "Rankfold builds on Linux x86-64 only"
  local packages prefix
  mapfile -t packages < <(grep -v -e '^#' -e '^$' "${BASH_SOURCE[0]%/*}/$1")
  prefix=$RANKFOLD_CACHE/env-$(echo "${packages[*]}" | sha256sum | cut -c1-12)
  mkdir -p "$RANKFOLD_CACHE"
  (
    flock 9
    [[ -e $prefix/.complete ]] && exit
    installer=$(find_installer) || exit
    echo "Installing tools/env/$1 in $prefix (once; a large download)" >&2
    rm -rf "$prefix"
    # The CUDA packages install without a driver too.
    CONDA_OVERRIDE_CUDA=13.0 MAMBA_ROOT_PREFIX=${MAMBA_ROOT_PREFIX:-$RANKFOLD_CACHE/mamba} \
      "$installer" create --yes --quiet --prefix "$prefix" \
      --override-channels --channel conda-forge "${packages[@]}" >&2 ||
      die "the environment could not be installed; see the messages above"
    touch "$prefix/.complete"
  ) 9>"$RANKFOLD_CACHE/install.lock" || exit
  echo "$prefix"
}

# Installs a wheel, and prints its folder. Each version has its own. Further arguments go to pip.
install_wheel() {
  local prefix=$RANKFOLD_CACHE/$1-$2
  (
    flock 9
    [[ -e $prefix/.complete ]] && exit
    echo "Installing $1 $2 in $prefix (once; a large download)" >&2
    rm -rf "$prefix"
    python -m pip install --quiet --no-compile --root-user-action=ignore --no-warn-conflicts \
      --target "$prefix" "$1==$2" "${@:3}" >&2 || die "pip failed; see the messages above"
    touch "$prefix/.complete"
  ) 9>"$RANKFOLD_CACHE/install.lock" || exit
  echo "$prefix"
}

install_torch() {
  local version=${RANKFOLD_TORCH:-$(<"${BASH_SOURCE[0]%/*}/torch-version")}
  [[ $version =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]] ||
    die "RANKFOLD_TORCH is '$version'; give a whole version of PyTorch, as in tools/env/torch-version"
  install_wheel torch "$version"
}

pinned_version() {
  sed -n "s/^$1==//p" "${BASH_SOURCE[0]%/*}/python.txt"
}

activate_environment() {
  local prefix
  prefix=$(install_environment packages.txt) || exit
  export RANKFOLD_CACHE
  export CONDA_PREFIX=$prefix
  export PATH=$prefix/bin:$PATH
  export JAVA_HOME=$prefix/lib/jvm
  export CC=$prefix/bin/x86_64-conda-linux-gnu-gcc
  export CXX=$prefix/bin/x86_64-conda-linux-gnu-g++
  # The host may have no binutils.
  export AR=$prefix/bin/x86_64-conda-linux-gnu-ar
  export PYTHONNOUSERSITE=1
  unset PYTHONPATH PYTHONHOME
  RANKFOLD_TORCH_PREFIX=$(install_torch) || exit
  # The wheel has Arrow's C++ libraries and headers. conda-forge's would bring three clouds' SDKs.
  RANKFOLD_ARROW_PREFIX=$(install_wheel pyarrow "$(pinned_version pyarrow)") || exit
  # For the proto file that defines the format.
  RANKFOLD_ONNX_PREFIX=$(install_wheel onnx "$(pinned_version onnx)" --no-deps) || exit
  export RANKFOLD_TORCH_PREFIX RANKFOLD_ARROW_PREFIX RANKFOLD_ONNX_PREFIX
}

# Adds PyTorch and python.txt to the active environment, and makes this checkout's client importable.
activate_python() {
  local pins=${BASH_SOURCE[0]%/*}/python.txt
  local link=$CONDA_PREFIX/lib/python3.12/site-packages/rankfold-torch.pth
  # PyTorch would load the system's C++ library, which is too old for the environment's gRPC.
  local lines="$RANKFOLD_TORCH_PREFIX
import ctypes; ctypes.CDLL('$CONDA_PREFIX/lib/libstdc++.so.6')"
  (
    flock 9
    cmp -s <(echo "$lines") "$link" || echo "$lines" >"$link"
    cmp -s "$pins" "$CONDA_PREFIX/.python.txt" && exit
    echo "Installing tools/env/python.txt (once)" >&2
    python -m pip install --quiet --no-deps --no-compile --root-user-action=ignore -r "$pins" >&2 ||
      die "pip failed; see the messages above"
    cp "$pins" "$CONDA_PREFIX/.python.txt"
  ) 9>"$RANKFOLD_CACHE/python.lock" || exit
  python client/python/generate.py
}

activate_cuda() {
  RANKFOLD_CUDA_PREFIX=$(install_environment cuda.txt) || exit
  export RANKFOLD_CUDA_PREFIX
}

has_driver() {
  [[ -e /proc/driver/nvidia/version ]] || nvidia-smi --list-gpus &>/dev/null
}
