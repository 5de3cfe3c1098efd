# shellcheck shell=bash
# Finds or installs, under target/tools, what the tests need beyond Rust. Source it from the repository's root.

tools="$PWD/target/tools"

conda_forge() {
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

# Sets EVENKEEL_CARGO to a cargo that can build for Wasm.
need_wasm_target() {
    local target=wasm32-unknown-unknown version=1.96.0
    if [ -n "${EVENKEEL_CARGO:-}" ] || [ -d "$(rustc --print target-libdir --target $target)" ]; then
        return
    elif command -v micromamba >/dev/null; then
        [ -d "$tools/wasm-rust/lib/rustlib/$target" ] ||
            conda_forge "$tools/wasm-rust" "rust=$version" "rust-std-$target=$version"
        export EVENKEEL_CARGO="$tools/wasm-rust/bin/cargo"
    else
        rustup target add $target
    fi
}

# Sets EVENKEEL_TEMPORAL to the Temporal CLI, which holds the dev server.
need_temporal() {
    EVENKEEL_TEMPORAL=$(command -v temporal || echo "$tools/temporal/bin/temporal")
    export EVENKEEL_TEMPORAL
    if [ ! -x "$EVENKEEL_TEMPORAL" ]; then
        command -v micromamba >/dev/null ||
            { echo "The tests need the Temporal CLI: put \`temporal\` on PATH, or install micromamba." >&2; exit 2; }
        conda_forge "$tools/temporal" temporalio-cli
    fi
}

# Sets EVENKEEL_PYTHON to a Python with the Temporal SDK and the linters.
need_python() {
    export EVENKEEL_PYTHON="$tools/python/bin/python"
    if ! cmp -s scripts/requirements.txt "$tools/python/requirements.txt"; then
        python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
            { echo "The tests need Python 3.11 or newer as python3." >&2; exit 2; }
        python3 -m venv "$tools/python"
        "$EVENKEEL_PYTHON" -m pip install --quiet --requirement scripts/requirements.txt
        cp scripts/requirements.txt "$tools/python/"
    fi
}
