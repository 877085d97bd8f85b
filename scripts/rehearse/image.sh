#!/usr/bin/env bash
# Makes the guest in the folder $1: Debian's kernel, and an initramfs with systemd, busybox and our package.
set -euo pipefail
shopt -s nullglob

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
image=$1
kernel=$image/kernel
root=$image/root

# Unpacked once, and never installed.
if ! find "$kernel" -name 'uio.ko*' 2>/dev/null | grep -q .; then
    rm -rf "$kernel" "$kernel.new"
    mkdir -p "$kernel.new"
    cd "$kernel.new"
    kernel_package() { apt-cache depends linux-image-amd64 2>/dev/null | awk '/Depends: linux-image/ { print $2; exit }'; }
    [[ -n $(kernel_package) ]] || apt-get update -qq
    [[ -n $(kernel_package) ]] || { echo "rehearse: the guest needs Debian's linux-image-amd64" >&2 && exit 1; }
    apt-get download -qq -o APT::Sandbox::User=root "$(kernel_package)"
    dpkg-deb --fsys-tarfile ./*.deb | tar -x --wildcards '*/vmlinuz-*' '*/vfio/*' '*/irqbypass.ko*' \
        '*/drivers/virtio/*' '*/virtio_net.ko*' '*failover.ko*' '*/e1000.ko*' '*/bonding.ko*' '*/tls.ko*' \
        '*/uio.ko*' '*/uio_pci_generic.ko*'
    rm ./*.deb
    mv "$kernel.new" "$kernel"
fi

rm -rf "$root"
mkdir -p "$root"/{usr/{bin,sbin,lib,lib64},etc/systemd/system,dev,proc,sys,run,tmp,var/{tmp,lib}}
cd "$root"
ln -s usr/{bin,sbin,lib,lib64} .
dpkg-deb --fsys-tarfile "$("$scripts/deb.sh")" | tar -x --keep-directory-symlink
cp -r "$kernel"/{,usr/}lib/module[s] usr/lib/
cp "$kernel"/boot/vmlinuz-* "$image/vmlinuz"
busybox depmod -b "$root" "$(basename usr/lib/modules/*)"

# Copies programs or plug-ins, and the libraries that they need, to the same paths.
copy() {
    local file
    for file in "$@" $(ldd "$@" usr/bin/tickmesh | awk '/^\t.*\// { print ($2 == "=>" ? $3 : $1) }' | sort -u); do
        install -D "$file" "$root$file"
    done
}
plug_ins=$(pkg-config --variable=libdir libdpdk)/dpdk
copy /usr/lib/systemd/systemd /usr/lib/systemd/systemd-executo[r] /usr/bin/{systemctl,systemd-tmpfiles,install} \
    "$(command -v ip)" "$plug_ins"/pmds-*/librte_{bus_pci,bus_vdev,mempool_ring,net_e1000,net_virtio}.so.*.*
# A plug-in that is also some library's dependency must stay one file, or DPDK would load it twice.
for file in "$root$plug_ins"/pmds-*/*; do
    name=${file##*/}
    ln -sfr "$file" "$root${plug_ins%/*}/${name%.*}"
    ln -sf "$name" "${file%.*}"
done
cp "$(command -v busybox)" usr/bin/
for applet in $(busybox --list); do [[ -e bin/$applet || -e sbin/$applet ]] || ln -s busybox "bin/$applet"; done

printf '%s\n' root:x:0:0::/:/bin/sh tickmesh:x:900:900::/var/lib/tickmesh:/bin/false >etc/passwd
printf '%s\n' root:x:0: tickmesh:x:900: >etc/group
echo 'ID=rehearsal' >etc/os-release
echo 0123456789abcdef0123456789abcdef >etc/machine-id
install "$scripts/rehearse/agent.sh" usr/bin/agent
cd etc/systemd/system
for unit in sysinit basic network-online; do echo '[Unit]' >"$unit.target"; done
printf '[Unit]\nWants=agent.service\n' >default.target
printf '[Service]\nExecStart=/usr/bin/agent\nLimitMEMLOCK=infinity\n' >agent.service
# There is no journal, and an emulated processor may stall for as long as the host is busy.
mkdir tickmesh.service.d
printf '[Service]\nStandardOutput=append:/run/summary\nStandardError=append:/run/log\nWatchdogSec=120\n' \
    >tickmesh.service.d/rehearsal.conf

cd "$root"
find . | busybox cpio -o -H newc >"$image/initramfs" 2>/dev/null
