# shellcheck shell=bash
# Sourced by the other scripts: names what is missing, and makes their Python environments.

need() {
    command -v "$1" >/dev/null || { echo "$1 is missing. $2" >&2; exit 1; }
}

need cargo "Install Rust 1.95 or newer with rustup."
need cc "Install a C compiler; on Debian, apt-get install build-essential."
need npm "Install Node.js 20 or newer with npm; on Debian, apt-get install npm."
need python3 "Install Python; on Debian, apt-get install python3 python3-venv."

# What the scripts fetch for themselves.
# shellcheck disable=SC2034
tools=$(realpath -m "${CARGO_TARGET_DIR:-target}")/tools

# make_venv FOLDER REQUIREMENTS [PIP OPTION...]
make_venv() {
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        { echo "The tests and benchmarks need python3 to be 3.11 or newer." >&2; exit 1; }
    [ -x "$1/bin/pip" ] || python3 -m venv "$1" ||
        { echo "Cannot make a venv; on Debian, apt-get install python3-venv." >&2; exit 1; }
    "$1/bin/pip" install --quiet --requirement "${@:2}"
}

# make_conda_env FOLDER PACKAGE...: does nothing if FOLDER already holds just these packages.
make_conda_env() {
    [ "$(cat "$1/.packages" 2>/dev/null)" != "${*:2}" ] || return 0
    need micromamba "It installs ${*:2} from conda-forge; see https://mamba.readthedocs.io."
    rm -rf "$1"
    micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}"
    echo "${*:2}" >"$1/.packages"
}

# From here on, cargo compiles and links against the oldest glibc that the wheel serves. It builds
# in a folder of its own, since a change of linker would make it rebuild everything.
oldest_glibc=2.28
use_manylinux_tools() {
    local prefix=$tools/manylinux
    [ "$(uname -m)" = x86_64 ] || { echo "The manylinux wheel is built only on x86-64." >&2; exit 1; }
    make_conda_env "$prefix" gcc_impl_linux-64=14 "sysroot_linux-64=$oldest_glibc" "maturin>=1.9,<2"
    # conda's gcc would write its own folder into every program, as a place to find libraries.
    sed -i 's/%{!static:-rpath [^}]*}//' "$prefix"/lib/gcc/*/*/specs
    # Under the name cc, rustc picks the same linker as in any other build.
    ln -sf bin/x86_64-conda-linux-gnu-gcc "$prefix/cc"
    export CC_x86_64_unknown_linux_gnu=$prefix/cc CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=$prefix/cc
    export CARGO_TARGET_DIR=${tools%/*}/manylinux
}

# R and Deno, each with its kernelspec. Only the tests and the benchmark look there.
install_jupyter_kernels() {
    local prefix=$tools/jupyter
    make_conda_env "$prefix" r-irkernel deno=2.8
    [ -d "$prefix/share/jupyter/kernels/deno" ] ||
        env -i XDG_DATA_HOME="$prefix/share" HOME="$prefix/var" DENO_NO_UPDATE_CHECK=1 \
            "$prefix/bin/deno" jupyter --quiet --install
}

install_test_packages() {
    make_venv .venv tests/requirements.txt
    [ node_modules/.package-lock.json -nt package-lock.json ] || npm ci --no-audit --no-fund
    if command -v micromamba >/dev/null; then
        install_jupyter_kernels
    else
        echo "micromamba is missing. It installs R and Deno, so the tests of Jupyter kernels will fail." >&2
    fi
}

# The tests import little of these, so compiling it all would take longer than they do.
install_frameworks() {
    make_venv .venv-frameworks tests/frameworks/requirements.txt --no-compile
}

# The oldest and newest CPython. Their paths are added to the array `pythons`.
install_other_pythons() {
    local version packages=(python-gil ipython matplotlib-base numpy pandas pip pytest)
    for version in 3.10 3.14; do
        make_conda_env "$tools/python-$version" "python=$version" "${packages[@]}"
        pythons+=("$tools/python-$version/bin/python$version")
    done
}
