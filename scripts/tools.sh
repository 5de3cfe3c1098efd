# shellcheck shell=bash
# Finds or installs, under target/tools, what the tests need beyond Rust. Source it from the repository's root.

tools="$PWD/target/tools"

conda_forge() {
    micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

# Unpacks into a directory the first of these packages that exists. Installing it would start a service.
unpack_debian() {
    command -v apt-get >/dev/null || { echo "The checks need \`$2\` on PATH." >&2; exit 2; }
    [ "$(id -u)" != 0 ] || apt-get update -qq
    local package
    for package in "${@:2}"; do
        if apt-cache show "$package" 2>/dev/null | grep '^Filename:' >/dev/null; then break; fi
    done
    mkdir -p "$1"
    (cd "$1" && apt-get download -qq "$package" && dpkg-deb --extract ./*.deb . && rm ./*.deb)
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

# Puts a program on PATH, from these conda-forge packages if it is not there yet.
need_program() {
    local prefix="$tools/$1"
    command -v "$1" >/dev/null && return
    if [ ! -x "$prefix/bin/$1" ]; then
        command -v micromamba >/dev/null ||
            { echo "The checks need \`$1\`: put it on PATH, or install micromamba." >&2; exit 2; }
        conda_forge "$prefix" "${@:2}"
    fi
    PATH="$PATH:$prefix/bin"
}

# Sets EVENKEEL_GO_WORKER to the dispatch benchmark's Go worker, and puts Go on PATH.
need_go_worker() {
    export EVENKEEL_GO_WORKER="$tools/go-worker/worker"
    need_program go 'go-nocgo>=1.26'
    go build -C benches/dispatch/go -buildvcs=false -o "$EVENKEEL_GO_WORKER" .
}

# Sets EVENKEEL_JAVA, and EVENKEEL_JAVA_WORKER to the class path of the dispatch benchmark's Java worker.
need_java_worker() {
    local sources=benches/dispatch/java built="$tools/java-worker"
    need_program javac 'openjdk>=17'
    EVENKEEL_JAVA="$(dirname "$(command -v javac)")/java"
    export EVENKEEL_JAVA EVENKEEL_JAVA_WORKER="$built/classes:$built/lib/*"
    if ! cmp -s "$sources/pom.xml" "$built/pom.xml"; then
        need_program mvn maven
        rm -rf "$built"
        mvn --batch-mode --quiet --file "$sources/pom.xml" dependency:copy-dependencies -DoutputDirectory="$built/lib"
        cp "$sources/pom.xml" "$built/"
    fi
    if ! diff -r "$sources/evenkeel" "$built/evenkeel" >/dev/null 2>&1; then
        rm -rf "$built/classes" "$built/evenkeel"
        javac --release 17 -Xlint:all -Werror -proc:none -cp "$built/lib/*" -d "$built/classes" "$sources"/evenkeel/*.java
        cp -r "$sources/evenkeel" "$built/"
    fi
}

# Sets EVENKEEL_NODE_MODULES to the packages that scripts/js pins.
need_node_modules() {
    export EVENKEEL_NODE_MODULES="$tools/js/node_modules"
    command -v npm >/dev/null || { echo "The checks need Node 20 or newer, with npm." >&2; exit 2; }
    mkdir -p "$tools/js"
    # The eslint config finds its imports only beside node_modules.
    cp scripts/js/{package.json,package-lock.json,eslint.config.js} "$tools/js/"
    if ! cmp -s scripts/js/package-lock.json "$tools/js/installed.json"; then
        (cd "$tools/js" && npm ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error)
        cp scripts/js/package-lock.json "$tools/js/installed.json"
    fi
}

# Sets EVENKEEL_CHROMIUM, and EVENKEEL_NODE_MODULES for the Playwright that drives it.
need_browser() {
    need_node_modules
    if ! EVENKEEL_CHROMIUM=$(command -v "${EVENKEEL_CHROMIUM:-chromium}" || command -v chromium-browser); then
        if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
            echo "The tests need Chromium: put \`chromium\` on PATH, or set EVENKEEL_CHROMIUM." >&2
            exit 2
        fi
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium
        EVENKEEL_CHROMIUM=$(command -v chromium)
    fi
    export EVENKEEL_CHROMIUM
}

# Sets EVENKEEL_PROMTOOL. It is unpacked from Debian's package, as conda-forge's Prometheus comes without it.
need_promtool() {
    EVENKEEL_PROMTOOL=$(command -v promtool || echo "$tools/promtool/usr/bin/promtool")
    export EVENKEEL_PROMTOOL
    # Newer releases give it a package of its own.
    [ -x "$EVENKEEL_PROMTOOL" ] || unpack_debian "$tools/promtool" promtool prometheus
}

# Sets EVENKEEL_PROMETHEUS to the server, which Debian's older releases pack with promtool.
need_prometheus() {
    EVENKEEL_PROMETHEUS=$(command -v prometheus || echo "$tools/promtool/usr/bin/prometheus")
    export EVENKEEL_PROMETHEUS
    [ -x "$EVENKEEL_PROMETHEUS" ] || unpack_debian "$tools/promtool" prometheus
}

# Sets EVENKEEL_REGISTRY to Debian's OCI registry, and EVENKEEL_ORAS to the client that publishes to it.
need_registry() {
    EVENKEEL_REGISTRY=$(command -v docker-registry || echo "$tools/registry/usr/bin/docker-registry")
    EVENKEEL_ORAS=$(command -v oras || echo "$tools/oras/bin/oras")
    export EVENKEEL_REGISTRY EVENKEEL_ORAS
    [ -x "$EVENKEEL_REGISTRY" ] || unpack_debian "$tools/registry" docker-registry
    if [ ! -x "$EVENKEEL_ORAS" ]; then
        command -v micromamba >/dev/null ||
            { echo "The tests need \`oras\`: put it on PATH, or install micromamba." >&2; exit 2; }
        conda_forge "$tools/oras" oras
    fi
}

# Sets EVENKEEL_HAPROXY. It is unpacked from Debian's package, as conda-forge has none.
need_haproxy() {
    local prefix="$tools/haproxy" library
    EVENKEEL_HAPROXY=$(command -v haproxy || echo "$prefix/haproxy")
    export EVENKEEL_HAPROXY
    [ -x "$EVENKEEL_HAPROXY" ] && return
    unpack_debian "$prefix" haproxy
    # The libraries that it needs and this system lacks differ from one release to the next.
    for library in $(apt-get install --simulate --no-install-recommends haproxy | awk '/^Inst lib[^ ]* \(/ { print $2 }'); do
        unpack_debian "$prefix" "$library"
    done
    cat >"$EVENKEEL_HAPROXY" <<'SCRIPT'
#!/bin/sh
here=$(dirname "$0")
LD_LIBRARY_PATH="$here/usr/lib/$(uname -m)-linux-gnu" exec "$here/usr/sbin/haproxy" "$@"
SCRIPT
    chmod +x "$EVENKEEL_HAPROXY"
}

# Sets EVENKEEL_VALKEY to a server that is built with TLS.
need_valkey() {
    need_program valkey-server valkey-server
    EVENKEEL_VALKEY=$(command -v valkey-server)
    export EVENKEEL_VALKEY
}

# Puts Helm, and a Kubernetes API server with its store, on PATH.
need_kubernetes() {
    need_program helm kubernetes-helm
    need_program etcd etcd
    need_program kube-apiserver kubernetes-server
}

# Puts cargo-deny and cargo-machete on PATH.
need_dependency_checkers() {
    PATH="$PATH:$tools/deny/bin"
    if command -v cargo-deny >/dev/null && command -v cargo-machete >/dev/null; then
        return
    elif command -v micromamba >/dev/null; then
        conda_forge "$tools/deny" cargo-deny cargo-machete
    else
        cargo install --locked --root "$tools/deny" cargo-deny cargo-machete
    fi
}

# Puts cargo-fuzz on PATH.
need_cargo_fuzz() {
    PATH="$PATH:$tools/fuzz/bin"
    command -v cargo-fuzz >/dev/null || cargo install --locked --root "$tools/fuzz" cargo-fuzz
}

# Sets EVENKEEL_NGINX.
need_nginx() {
    EVENKEEL_NGINX=$(command -v nginx || echo "$tools/nginx/usr/sbin/nginx")
    export EVENKEEL_NGINX
    [ -x "$EVENKEEL_NGINX" ] || unpack_debian "$tools/nginx" nginx
}
