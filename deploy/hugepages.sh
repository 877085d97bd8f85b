#!/bin/sh
# Reserves hugepages for DPDK, shows them, and gives them back. The package installs it as tickmesh-hugepages.
# TICKMESH_ROOT names a folder to stand in for /.
set -eu

name=${0##*/}
root=${TICKMESH_ROOT:-}
# One line for each thing changed: a pool's file and the count that it had, or a mount point and "mount".
changes=$root/var/lib/tickmesh-hugepages
at_boot=$root/etc/tmpfiles.d/tickmesh-hugepages.conf
fstab=$root/etc/fstab

usage() {
    cat <<END
usage: $name reserve PAGES [--size 2M|1G] [--node N]... [--mount DIR] [--persist] [--dry-run]
       $name status
       $name undo [--dry-run]

reserve    sets each NUMA node's pool to PAGES pages, or changes nothing
--size     the page size [default: 2M]
--node     only this node; may be repeated [default: all]
--mount    also mounts hugetlbfs there. tickmesh itself needs no mount
--persist  does the same at every boot
--dry-run  says what would change
undo       puts back all that reserve changed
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

is_number() {
    case $1 in '' | *[!0-9]* | 0?* | ??????????*) return 1 ;; esac
}

# Says what is about to be done, and fails in a dry run.
doing() {
    if $dry_run; then echo "would $*"; else echo "$*"; fi
    ! $dry_run
}

count() {
    value=$(cat "$root$1")
    echo "${value:-0}"
}

# Replaces the lines of the file $1 that contain $2 with the line $3, if one is given.
replace_line() {
    mkdir -p "${1%/*}"
    if [ -e "$1" ]; then
        cp -p "$1" "$1.new"
        grep -vF -- "$2" "$1" >"$1.new" || [ $? -eq 1 ]
    else
        : >"$1.new"
    fi
    [ $# -lt 3 ] || printf '%s\n' "$3" >>"$1.new"
    mv "$1.new" "$1"
}

# Only the first change is noted, so that undo goes back to before them all.
note() {
    grep -qsF -- "$1 " "$changes" || replace_line "$changes" "$1 " "$1 $2"
}

is_mounted() {
    grep -qsF -- " $root$1 hugetlbfs " "$root/proc/mounts"
}

# Prints the nr_hugepages file of each chosen pool.
find_pools() {
    pool=hugepages/hugepages-${page_kb}kB/nr_hugepages
    [ -e "$root/sys/kernel/mm/$pool" ] || fail "this kernel or processor has no $size pages"
    for node in $nodes; do
        [ -e "$root/sys/devices/system/node/node$node/$pool" ] ||
            fail "there is no NUMA node $node with memory; \`$name status\` lists them"
        echo "/sys/devices/system/node/node$node/$pool"
    done
    [ -z "$nodes" ] || return 0
    for file in "$root"/sys/devices/system/node/node*/"$pool"; do
        if [ -e "$file" ]; then echo "${file#"$root"}"; else echo "/sys/kernel/mm/$pool"; fi
    done
}

place_of() {
    case $1 in
    */node/node*) place=${1##*/node/node} && echo "node ${place%%/*}" ;;
    *) echo "all nodes" ;;
    esac
}

set_pools() {
    earlier=
    for pool in $pools; do
        had=$(count "$pool")
        if [ "$had" -eq "$pages" ]; then
            echo "$(place_of "$pool") has $pages pages of $size already"
            continue
        fi
        doing "set $(place_of "$pool") to $pages pages of $size, from $had" || continue
        earlier="$earlier $pool=$had"
        echo "$pages" >"$root$pool" || true
        given=$(count "$pool")
        [ "$given" -lt "$pages" ] || continue
        for change in $earlier; do echo "${change##*=}" >"$root${change%=*}"; done
        fail "the kernel gave $given of $pages pages on $(place_of "$pool"), so nothing was changed. Memory is short or" \
            "fragmented: ask for fewer, or boot with \`hugepagesz=$size hugepages=N\`, where N covers all nodes"
    done
    for change in $earlier; do note "${change%=*}" "${change##*=}"; done
}

reserve() {
    pools=$(find_pools)
    set_pools
    if [ -n "$mount_point" ] && ! is_mounted "$mount_point" && doing "mount hugetlbfs on $mount_point"; then
        mkdir -p "$root$mount_point"
        mount -t hugetlbfs -o "pagesize=$size" hugetlbfs "$root$mount_point"
        note "$mount_point" mount
    fi
    $persist || return 0
    if doing "keep this at boot, in $at_boot"; then
        for pool in $pools; do replace_line "$at_boot" " $pool " "w $pool - - - - $pages"; done
    fi
    if [ -n "$mount_point" ] && doing "keep the mount at boot, in $fstab"; then
        entry="tickmesh-hugepages $mount_point "
        replace_line "$fstab" "$entry" "${entry}hugetlbfs pagesize=$size,nofail 0 0"
    fi
}

undo() {
    if [ -e "$changes" ]; then
        while read -r path had; do
            if [ "$had" != mount ]; then
                if [ -e "$root$path" ] && doing "set $path back to $had"; then echo "$had" >"$root$path"; fi
            elif is_mounted "$path" && doing "unmount $path"; then
                umount "$root$path" || fail "$path is in use: stop what uses it, and run this again"
            fi
        done <"$changes"
    elif [ ! -e "$at_boot" ]; then
        echo "nothing to undo"
    fi
    if grep -qs '^tickmesh-hugepages ' "$fstab" && doing "remove our mounts from $fstab"; then
        replace_line "$fstab" 'tickmesh-hugepages /'
    fi
    if [ -e "$at_boot" ] && doing "remove $at_boot"; then rm "$at_boot"; fi
    $dry_run || rm -f "$changes"
}

status() {
    set -- "$root"/sys/devices/system/node/node*/hugepages/hugepages-*
    [ -e "$1" ] || set -- "$root"/sys/kernel/mm/hugepages/hugepages-*
    [ -e "$1" ] || fail "this kernel has no hugepages"
    for folder; do
        folder=${folder#"$root"} size=${folder##*-}
        case $size in 2048kB) size=2M ;; 1048576kB) size=1G ;; esac
        boot=$(grep -sF " $folder/" "$at_boot" | sed 's/.* \(.*\)/, \1 at boot/')
        echo "$(place_of "$folder"): $(count "$folder/nr_hugepages") pages of $size," \
            "$(count "$folder/free_hugepages") free$boot"
    done
    grep -s ' hugetlbfs ' "$root/proc/mounts" | awk '{ print "mounted on " $2 }'
}

command='' pages='' size=2M nodes='' mount_point='' persist=false dry_run=false
while [ $# -gt 0 ]; do
    case $command:$1 in
    *:-h | *:--help) usage && exit ;;
    *:--dry-run) dry_run=true ;;
    :reserve | :status | :undo) command=$1 ;;
    reserve:--persist) persist=true ;;
    reserve:--size | reserve:--node | reserve:--mount)
        [ $# -gt 1 ] || misuse "$1 needs a value"
        case $1 in
        --size) size=$2 ;;
        --node) if is_number "$2"; then nodes="$nodes $2"; else misuse "--node is a number, not '$2'"; fi ;;
        --mount) mount_point=${2%/} ;;
        esac
        shift
        ;;
    reserve:[!-]*) if [ -z "$pages" ]; then pages=$1; else misuse "unexpected '$1'"; fi ;;
    *) misuse "unexpected '$1'" ;;
    esac
    shift
done

[ -n "$command" ] || misuse "choose reserve, status or undo"
case $size in
2M | 2m | 2MB) size=2M page_kb=2048 ;;
1G | 1g | 1GB) size=1G page_kb=1048576 ;;
*) misuse "--size is 2M or 1G, not '$size'" ;;
esac
case $mount_point in [!/]* | *[[:space:]]*) misuse "--mount is an absolute path without spaces" ;; esac
[ "$command" != reserve ] || is_number "$pages" || misuse "PAGES is a whole number, not '$pages'"
[ "$command" = status ] || $dry_run || [ -n "$root" ] || [ "$(id -u)" -eq 0 ] || fail "run this as root, or with --dry-run"
case $command in reserve) reserve ;; status) status ;; undo) undo ;; esac
