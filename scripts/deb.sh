#!/usr/bin/env bash
# Packs the release binary, or the one in TICKMESH, for this release of Debian or Ubuntu. Prints the package's path.
set -euo pipefail
umask 022

cd "$(dirname "${BASH_SOURCE[0]}")/.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
binary=${TICKMESH:-$target/release/tickmesh}

fail() {
    echo "deb: $*" >&2
    exit 1
}

[[ -x $binary ]] || fail "there is no $binary: run \`make release\`"
command -v dpkg-shlibdeps >/dev/null || fail "dpkg-dev is not installed: run \`scripts/setup.sh deb\`"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/tickmesh

install -D "$binary" "$tree/usr/bin/tickmesh"
# Symbols stay, for backtraces and profiles.
strip --strip-debug "$tree/usr/bin/tickmesh"
install -D deploy/hugepages.sh "$tree/usr/sbin/tickmesh-hugepages"
install -D deploy/nic.sh "$tree/usr/sbin/tickmesh-nic"
install -D -m 644 -t "$tree/usr/lib/systemd/system" deploy/*.service
install -D -m 644 -t "$tree/usr/share/tickmesh" deploy/{xdp,mlx5,noiommu}.conf
install -D -m 644 -t "$tree/usr/share/tickmesh/monitoring" deploy/monitoring/{alerts.yml,dashboard.json}
install -D -m 644 -t "$tree/usr/lib/sysctl.d" deploy/60-tickmesh.conf
install -D -m 644 -t "$tree/etc/tickmesh" deploy/tickmesh.toml
install -D -m 644 -t "$tree/usr/share/doc/tickmesh" docs/*.md
cat LICENSE-MIT LICENSE-APACHE >"$tree/usr/share/doc/tickmesh/copyright"
for completions in bash:bash-completion/completions/tickmesh zsh:zsh/vendor-completions/_tickmesh \
    fish:fish/vendor_completions.d/tickmesh.fish; do
    file=$tree/usr/share/${completions#*:}
    mkdir -p "${file%/*}"
    "$tree/usr/bin/tickmesh" completions "${completions%%:*}" >"$file"
done

mkdir "$work/debian"
touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O tickmesh/usr/bin/tickmesh 2>shlibdeps.log) || fail "$(<"$work/shlibdeps.log")"
[[ $libraries =~ librte-eal([0-9]+) ]] || fail "$binary does not use a packaged DPDK"
abi=${BASH_REMATCH[1]}

# Drivers are plug-ins, which no linker sees. A name that ends in a digit has a hyphen before the ABI's number.
drivers() {
    printf 'librte-%s\n' "$@" | sed -E "s/[0-9]$/&-/; s/$/$abi/" | paste -sd , | sed 's/,/, /g'
}

read -r _ version _ < <("$binary" --version)
architecture=$(dpkg --print-architecture)
size=$(du -sk "$tree" | cut -f 1)
for script in postinst prerm postrm; do install -D "deploy/debian/$script.sh" "$tree/DEBIAN/$script"; done
echo /etc/tickmesh/tickmesh.toml >"$tree/DEBIAN/conffiles"
(cd "$tree" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
cat >"$tree/DEBIAN/control" <<END
Package: tickmesh
Version: $version
Architecture: $architecture
Maintainer: ${DEB_MAINTAINER:-tickmesh}
Section: net
Priority: optional
Installed-Size: $size
Depends: ${libraries#shlibs:Depends=}, $(drivers mempool-ring mempool-stack bus-pci), iproute2, passwd
Recommends: kmod, $(drivers net-{af-packet,bnxt,e1000,ena,gve,i40e,iavf,ice,ixgbe,mlx5,tap,virtio})
Description: authoritative game-world server on DPDK
 Runs one game world on every core of a machine, and replicates it to its
 players over a DPDK NIC, AF_XDP or kernel sockets.
END

package=$target/debian/tickmesh_${version}_$architecture.deb
mkdir -p "${package%/*}"
dpkg-deb --root-owner-group -Zgzip --build "$tree" "$package" >/dev/null
echo "$package"
