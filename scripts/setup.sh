#!/bin/sh
# Installs what building tickmesh needs and is missing, on Debian or Ubuntu.
# With `test`, `play`, `mesh`, `deb` or `rehearse`, also what that needs; with `ci`, all of it and the linters.
# When nothing is missing it needs no root.
set -eu

say() { echo "setup: $*" >&2; }

for_tests=false for_ci=false for_deb=false for_guest=false for_window=false for_mesh=false
case "$#:${1:-}" in
0:) ;;
1:test) for_tests=true for_mesh=true ;;
1:mesh) for_mesh=true ;;
1:play) for_window=true ;;
1:deb) for_deb=true ;;
1:rehearse) for_deb=true for_guest=true ;;
1:ci) for_tests=true for_ci=true for_deb=true for_guest=true for_window=true for_mesh=true ;;
*)
    echo "usage: $0 [test|play|mesh|deb|rehearse|ci]" >&2
    exit 2
    ;;
esac

have() { command -v "$1" >/dev/null 2>&1; }

if ! have cargo; then
    say "Rust is missing: install it from https://rustup.rs, then run this again"
    exit 1
fi

have_libclang() {
    for library in "${LIBCLANG_PATH:-/nonexistent}"/libclang*.so* /usr/lib/llvm-*/lib/libclang.so \
        /usr/lib/libclang.so* /usr/lib64/libclang.so*; do
        [ -e "$library" ] && return 0
    done
    return 1
}

have_dpdk() { have pkg-config && pkg-config --exists libdpdk; }

# Drivers are plug-ins, each in a package whose name ends in DPDK's ABI number.
missing_drivers() {
    libraries=$(pkg-config --variable=libdir libdpdk)
    abi=$(readlink "$libraries/librte_eal.so" | sed 's/^.*\.so\.\([0-9]*\).*$/\1/')
    drivers="mempool_ring mempool_stack net_ring net_null net_tap net_af_packet"
    if $for_deb; then drivers="$drivers bus_pci"; fi
    if $for_guest || $for_tests; then drivers="$drivers net_e1000 net_virtio"; fi
    for driver in $drivers; do
        [ -e "$libraries/librte_$driver.so.$abi" ] || echo "librte-$driver" | sed "s/[0-9]$/&-/; s/_/-/g; s/$/$abi/"
    done
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

lists_updated=false
install_packages() {
    [ $# -gt 0 ] || return 0
    if ! have apt-get; then
        say "this is not Debian or Ubuntu: install your system's equivalents of: $*"
        exit 1
    fi
    if [ "$(id -u)" -ne 0 ] && ! have sudo; then
        say "packages are missing and there is no sudo: as root, run: apt-get install $*"
        exit 1
    fi
    say "installing $*"
    $lists_updated || as_root apt-get update -qq >&2
    lists_updated=true
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >&2
}

set --
{ have cc && have make; } || set -- "$@" build-essential
have pkg-config || set -- "$@" pkg-config
have_libclang || set -- "$@" libclang-dev
have_dpdk || set -- "$@" libdpdk-dev
if $for_tests || $for_guest; then
    have ip || [ -x /usr/sbin/ip ] || set -- "$@" iproute2
    have ethtool || [ -x /usr/sbin/ethtool ] || set -- "$@" ethtool
    have ping || set -- "$@" iputils-ping
fi
if $for_mesh; then
    have etcd || set -- "$@" etcd-server
    have etcdctl || set -- "$@" etcd-client
    have openssl || set -- "$@" openssl
    have nft || [ -x /usr/sbin/nft ] || set -- "$@" nftables
    have jq || set -- "$@" jq
fi
if $for_window; then
    for library in libX11.so.6:libx11-6 libXi.so.6:libxi6 libxkbcommon.so.0:libxkbcommon0 libGL.so.1:libgl1; do
        /sbin/ldconfig -p | grep -qF "${library%:*}" || set -- "$@" "${library#*:}"
    done
fi
if $for_deb; then
    have dpkg-shlibdeps || set -- "$@" dpkg-dev
fi
if $for_guest; then
    have jq || set -- "$@" jq
    have qemu-system-x86_64 || set -- "$@" qemu-system-x86
    { have busybox && ! ldd "$(command -v busybox)" >/dev/null 2>&1; } || set -- "$@" busybox-static
    have systemd-analyze || set -- "$@" systemd
fi
if $for_ci; then
    have Xvfb || set -- "$@" xvfb libgl1-mesa-dri
    have xdotool || set -- "$@" xdotool
    have cppcheck || set -- "$@" cppcheck
    have c++ || set -- "$@" g++
    have chromium || set -- "$@" chromium
    have promtool || set -- "$@" prometheus
    have tcpdump || set -- "$@" tcpdump
    have npm || set -- "$@" npm
    have mcs || set -- "$@" mono-mcs mono-runtime
    { have pkg-config && pkg-config --exists libsodium; } || set -- "$@" libsodium-dev
    have mmdebstrap || set -- "$@" mmdebstrap
    have shellcheck || set -- "$@" shellcheck
    python3 -c 'import ensurepip' 2>/dev/null || set -- "$@" python3-venv
fi
install_packages "$@"

if ! pkg-config --atleast-version=22.11 libdpdk; then
    say "DPDK $(pkg-config --modversion libdpdk) is too old: tickmesh needs 22.11 or later," \
        "which Debian 12 and Ubuntu 24.04 have"
    exit 1
fi

# shellcheck disable=SC2046 # One package a word.
install_packages $(missing_drivers)

if $for_tests && ! cargo nextest --version >/dev/null 2>&1; then
    say "installing cargo-nextest, which takes a few minutes"
    cargo install --locked cargo-nextest
fi
