#!/usr/bin/env bash
# Builds against the DPDK of another release of Debian, and runs the device tests there. trixie has 24.11.
# That release is unpacked under target/ and entered by chroot, so this needs root and `scripts/setup.sh ci`.
# Arguments after the release replace those for `cargo nextest run`.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
suite=${1:?name a release of Debian, such as trixie}
shift
(($# > 0)) || set -- --package tickmesh --package tickmesh-pmd --test ports --test deploy --test dpdk_node
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
root=$target/dpdk-$suite

if [[ ! -d $root ]]; then
    rm -rf "$root.new"
    mkdir -p "$target"
    mmdebstrap --variant=apt --include=gcc,make,pkgconf,libclang-dev,iproute2,ethtool,iputils-ping,etcd-server \
        --include=libdpdk-dev,librte-meta-net,librte-meta-mempool "$suite" "$root.new"
    mv "$root.new" "$root"
fi

cargo fetch --locked --quiet
toolchain=$(rustc --print sysroot) nextest=$(command -v cargo-nextest) cargo_home=${CARGO_HOME:-$HOME/.cargo}
export root toolchain nextest cargo_home
# The mounts end with the namespace.
# shellcheck disable=SC2016 # The inner shell expands these.
exec unshare --mount --propagation private bash -euc '
    mount --bind "$root" "$root"
    for folder in /dev /proc /sys "$PWD" "$toolchain" "$cargo_home"; do
        mkdir -p "$root$folder" && mount --rbind "$folder" "$root$folder"
    done
    install "$nextest" "$root/usr/local/bin/"
    exec chroot "$root" env --chdir="$PWD" PATH="$toolchain/bin:/usr/local/bin:/usr/sbin:/usr/bin" CARGO_HOME="$cargo_home" \
        CARGO_TARGET_DIR=/var/tmp/target sh -c "pkg-config --modversion libdpdk && cargo nextest run --offline \"\$@\"" sh "$@"
' bash "$@"
