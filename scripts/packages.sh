# shellcheck shell=bash
# What the checks of the packaged crates share.

# Packages the workspace in the folder $1, and unpacks it into crates/ here, where it stands in for a registry.
unpack_packages() {
    local packed=$PWD/packed crate name
    (cd "$1" && cargo package --workspace --locked --no-verify --allow-dirty --quiet --target-dir "$packed")

    mkdir crates .cargo
    echo "[patch.crates-io]" >.cargo/config.toml
    for crate in "$packed"/package/evenkeel*.crate; do
        name=$(basename "${crate%-*}")
        mkdir "crates/$name"
        tar --extract --file "$crate" --directory "crates/$name" --strip-components 1 --touch
        echo "$name = { path = \"crates/$name\" }" >>.cargo/config.toml
    done
    # This points the lock file at them, and keeps every other version.
    (cd crates/evenkeel && cargo metadata --quiet --format-version 1 >/dev/null)
}
