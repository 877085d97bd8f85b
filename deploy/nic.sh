#!/bin/sh
# Hands a NIC from the kernel to vfio-pci or uio_pci_generic, and back. The package installs it as tickmesh-nic.
# TICKMESH_ROOT names a folder to stand in for /.
set -eu

name=${0##*/}
root=${TICKMESH_ROOT:-}
pci=$root/sys/bus/pci

usage() {
    cat <<END
usage: $name status
       $name bind NIC [--user USER] [--force] [--dry-run]
       $name unbind NIC [--dry-run]

NIC        a PCI address such as 0000:3b:00.0, or an interface's name
bind       takes it from the kernel, unless the host uses it
--user     lets this user open it
--force    takes it even so, which may cut this host off
--dry-run  says what would change
unbind     gives it back to its kernel driver
END
}

fail() {
    echo "$name: $*" >&2
    exit 1
}

misuse() {
    echo "$name: $*; see $name --help" >&2
    exit 2
}

# Says what is about to be done, and fails in a dry run.
doing() {
    if $dry_run; then echo "would $*"; else echo "$*"; fi
    ! $dry_run
}

# The last part of the target of the link $1 of the device.
linked() {
    target=$(readlink "$device/$1") || return 0
    echo "${target##*/}"
}

is_nic() {
    grep -q '^0x02' "$device/class"
}

# Sets $folders to the sysfs folders of the device's interfaces, relative to it.
find_interfaces() {
    folders=
    for folder in "$device"/net/* "$device"/virtio*/net/*; do
        [ ! -e "$folder" ] || folders="$folders ${folder#"$device"/}"
    done
}

# Prints why the host needs the device, if it does. Every interface that is up has link-local routes.
use_of_device() {
    find_interfaces
    for folder in $folders; do
        interface=${folder##*/}
        for upper in "$device/$folder"/upper_*; do
            [ ! -L "$upper" ] || { echo "$interface carries ${upper##*/upper_}" && return; }
        done
        routes=$(ip -4 route show table all dev "$interface") ||
            { echo "the routes of $interface cannot be read" && return; }
        routes=$routes$(ip -6 route show table all dev "$interface" 2>/dev/null |
            grep -Ev '^((local|multicast|anycast) )?(fe80:|ff00:)') || true
        [ -z "$routes" ] || { echo "$interface carries a route, $(echo "$routes" | head -n 1)" && return; }
    done
}

find_device() {
    address=$(echo "$1" | tr A-F a-f)
    case $address in *:*:*) ;; *) address=0000:$address ;; esac
    for folder in "$pci"/devices/*/net/"$1" "$pci"/devices/*/virtio*/net/"$1"; do
        [ ! -e "$folder" ] || { address=${folder#"$pci"/devices/} && address=${address%%/*}; }
    done
    device=$pci/devices/$address
    [ -e "$device/vendor" ] || fail "there is no PCI device or interface '$1'; \`$name status\` lists the NICs"
    driver=$(linked driver)
}

# Lets only the driver $1 take the device, or else its usual one.
rebind() {
    echo "$1" >"$device/driver_override"
    [ ! -e "$device/driver" ] || echo "$address" >"$device/driver/unbind"
    echo "$address" >"$pci/drivers_probe"
}

check_can_bind() {
    case $driver in mlx4_core | mlx5_core | mana) fail "$address needs no binding: DPDK works beside $driver" ;; esac
    if ! $force; then
        is_nic || fail "$address is not a NIC; --force binds it all the same"
        use=$(use_of_device)
        [ -z "$use" ] || fail "$address is in use: ${use% }. Taking it may cut this host off; --force does so anyway"
    fi
}

# Without an IOMMU the kernel makes up a group, and says so in the name of its file.
find_group() {
    group=/dev/vfio/$(linked iommu_group)
    ! grep -qs noiommu "$device/iommu_group/name" || group=/dev/vfio/noiommu-${group##*/}
}

load() {
    [ ! -d "$pci/drivers/$1" ] && doing "load $1" || return 0
    [ -n "$root" ] || modprobe -a "$@" || true
    [ -d "$pci/drivers/$1" ] || missing=$1
}

# Without an IOMMU the NIC can write to any memory, so the operator must have agreed in one of two ways.
choose_driver() {
    chosen=vfio-pci
    load vfio-pci vfio_iommu_type1
    [ -z "$(linked iommu_group)" ] || return 0
    ! grep -qs Y "$root/sys/module/vfio/parameters/enable_unsafe_noiommu_mode" || return 0
    [ -e "$root/etc/systemd/system/tickmesh.service.d/noiommu.conf" ] ||
        fail "$address has no IOMMU: turn on VT-d or AMD-Vi in the firmware, and boot with" \
            "\`intel_iommu=on iommu=pt\`. In a VM that has none, use --xdp, or see \"Without an IOMMU\" in deploy.md"
    chosen=uio_pci_generic
    load $chosen
}

is_bound() { [ "$driver" = vfio-pci ] || [ "$driver" = uio_pci_generic ]; }

bind() {
    [ -z "$user" ] || id "$user" >/dev/null 2>&1 || fail "there is no user '$user'"
    chosen=$driver
    if is_bound; then
        echo "$address is bound to $driver already"
    else
        check_can_bind
        missing=
        choose_driver
        [ "$missing" != "$chosen" ] || fail "this kernel has no $chosen module"
        if doing "move $address from ${driver:-no driver} to $chosen"; then
            rebind "$chosen" || true
            if [ "$(linked driver)" != "$chosen" ]; then
                rebind ''
                fail "$chosen did not take $address, so the kernel has it back; \`dmesg\` says why"
            fi
        fi
    fi
    find_group
    if [ -n "$user" ] && [ "$chosen" = vfio-pci ] && doing "give $group to $user"; then
        [ -e "$root$group" ] || fail "there is no $group, although vfio-pci has $address"
        # udev sets the owner of a new device, and must be done before we change it.
        [ -n "$root" ] || ! command -v udevadm >/dev/null || udevadm settle --timeout=10 || true
        chown "$user" "$root$group"
    fi
}

unbind() {
    if [ -n "$driver" ] && ! is_bound; then
        echo "$address is with $driver already"
        return
    fi
    # A group opens only once, and the kernel would make us wait for whoever has it.
    find_group
    if [ -c "$root$group" ] && [ -r "$root$group" ] && ! (true <"$root$group") 2>/dev/null; then
        fail "a process has $address open: stop it first (\`fuser -v $group\` names it)"
    fi
    ! grep -qs "/$address/resource" /proc/[0-9]*/maps || fail "a process has $address mapped: stop it first"
    doing "give $address back to the kernel" || return 0
    rebind ''
    driver=$(linked driver)
    ! is_bound || fail "$driver took $address again: remove it from that module's \`ids\` option"
    echo "$address is with ${driver:-no driver}"
}

status() {
    for device in "$pci"/devices/*; do
        if [ ! -e "$device/class" ] || ! is_nic; then continue; fi
        driver=$(linked driver) group=$(linked iommu_group) use=$(use_of_device)
        find_interfaces
        interfaces=$(for folder in $folders; do printf ' as %s' "${folder##*/}"; done)
        model=$(cut -c 3- "$device/vendor"):$(cut -c 3- "$device/device")
        node=$(grep -sv '^-' "$device/numa_node") || node=none
        echo "${device##*/} $model, ${driver:-no driver}$interfaces, node $node, IOMMU group ${group:-none}${use:+; $use}"
    done
}

command='' nic='' user='' force=false dry_run=false
while [ $# -gt 0 ]; do
    case $command:$1 in
    *:-h | *:--help) usage && exit ;;
    *:--dry-run) dry_run=true ;;
    :bind | :unbind | :status) command=$1 ;;
    bind:--force) force=true ;;
    bind:--user)
        [ $# -gt 1 ] || misuse "--user needs a value"
        user=$2
        shift
        ;;
    bind:[!-]* | unbind:[!-]*) if [ -z "$nic" ]; then nic=$1; else misuse "name one NIC at a time"; fi ;;
    *) misuse "unexpected '$1'" ;;
    esac
    shift
done

[ -n "$command" ] || misuse "choose status, bind or unbind"
if [ "$command" != status ]; then
    [ -n "$nic" ] || misuse "name the NIC"
    $dry_run || [ -n "$root" ] || [ "$(id -u)" -eq 0 ] || fail "run this as root, or with --dry-run"
    find_device "$nic"
fi
case $command in bind) bind ;; unbind) unbind ;; status) status ;; esac
