#!/usr/bin/env bash
# Rehearses docs/deploy.md on an emulated machine with two NUMA nodes, an Intel 8254x and a virtio NIC with RSS:
# first with an IOMMU, and then without.
# The guest runs our package under systemd. Bots play from a network namespace that ends with this script.
# It needs root and `scripts/setup.sh rehearse`. TICKMESH names another binary than the release build.
set -euo pipefail

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=$(realpath -m "${CARGO_TARGET_DIR:-$repository/target}")
TICKMESH=$(realpath -m "${TICKMESH:-$target/release/tickmesh}")
export TICKMESH
image=$target/rehearse
intel=0000:00:03.0 intel_mac=52:54:00:00:00:03 virtio=0000:00:04.0
config=/etc/tickmesh/tickmesh.toml
patience_s=120

fail() {
    echo "rehearse: $*" >&2
    exit 1
}

if [[ $(readlink /proc/self/ns/net) == "${REHEARSE_HOST_NETWORK:-$(readlink /proc/self/ns/net)}" ]]; then
    [[ $EUID == 0 ]] || fail "run this as root"
    for program in qemu-system-x86_64 busybox jq systemctl; do
        command -v $program >/dev/null || fail "$program is not installed: run \`scripts/setup.sh rehearse\`"
    done
    "$repository/scripts/rehearse/image.sh" "$image"
    REHEARSE_HOST_NETWORK=$(readlink /proc/self/ns/net) exec unshare --net "$0"
fi

step() { printf '[%3d s] %s\n' "$SECONDS" "$*"; }

# Prints the guest's output up to its next status, and returns that.
answer() {
    local line
    while read -r -t $patience_s -u "$from_guest" line; do
        [[ $line != '@@ '* ]] || return "${line#@@ }"
        [[ -z $line ]] || echo "$line"
    done
    fail "the guest has stopped answering:"$'\n'"$(tail -n 20 "$image/qemu.log" "$image/console")"
}

try() {
    echo "$*" >&"$to_guest"
    answer
}

# Runs a command in the guest, which must succeed, and leaves what it printed in $output.
guest() { output=$(try "$@") || fail "\`$*\` failed: $output"$'\n'"$(try tail -n 20 /run/log)"; }

# The same for a command that must fail, with the words $1.
refused() { if output=$(try "${@:2}") || [[ $output != *"$1"* ]]; then fail "\`${*:2}\` did not say '$1': $output"; fi; }

says() { [[ $output == *"$1"* ]] || fail "expected '$1' in: $output"; }

holds() { [[ $(grep '^{' <<<"$output" | jq "$1") == true ]] || fail "expected $1 of: $output"; }

eventually() {
    local end=$((SECONDS + patience_s))
    until "$@" >/dev/null; do
        ((SECONDS < end)) || fail "gave up waiting for: $*"$'\n'"$(try tail -n 20 /run/log)"
        sleep 0.2
    done
}

configure() {
    local lines
    lines=$(printf " '%s'" 'key_file = "/etc/tickmesh/key"' 'json = true' 'mbufs = 16383' 'players = 16' \
        'shed_overload = false' 'congested_updaterate = 0' "$@")
    guest "printf '%s\n' $lines >$config"
}

# Starts the service, with any new lines of config. systemctl returns only once the server has said that it is ready.
serve() {
    (($# == 0)) || configure "$@"
    guest ": >/run/log && : >/run/summary && systemctl start tickmesh && cat /run/log"
    grep -E '^(serving|echoing)' <<<"$output"
}

# Root runs doctor, which must find that the service lacks the drop-in $1, and must pass once its remedy has run.
add_drop_in() {
    refused 'checks failed' tickmesh doctor --config $config --json
    guest "$(grep '^{' <<<"$output" | jq -r '.findings[] | select(.status == "fail") | .remedy' | grep "$1" | sed 's/sudo //g')"
    guest tickmesh doctor --config $config
}

stop() { guest "systemctl stop tickmesh && ! systemctl -q is-failed tickmesh && cat /run/summary"; }

play() {
    output=$("$TICKMESH" loadgen --server "$1" --key-file key --players 16 --duration 1 --json 2>bots.log) ||
        fail "$(<bots.log)"$'\n'"$output"$'\n'"$(try tail -n 20 /run/log)"
    holds '.players == 16 and .verified_states > 0 and .state_mismatches == 0'
}

has_neighbour() { [[ $(ip neighbour show "$1") == *"$2"* ]]; }

plug_in() {
    ip tuntap add intel mode tap
    ip tuntap add virtio mode tap multi_queue
    ip address add 198.18.0.2/24 dev intel
    ip address add 2001:2:0:18::2/64 dev intel nodad
    ip address add 198.19.0.2/24 dev virtio
    ip address add 2001:2:0:19::2/64 dev virtio nodad
    ip link set intel up
    ip link set virtio up
    mkfifo {agent,monitor}.{in,out}
    exec {to_guest}<>agent.in {monitor}<>monitor.in
}

boot() {
    # The check of the timer fails on a busy host.
    local kernel_flags='console=ttyS0 quiet panic=-1 no_timer_check cryptomgr.notests intel_iommu=on isolcpus=1'
    local iommu=(-device 'intel-iommu,intremap=on,aw-bits=48')
    [[ $* != 'without an IOMMU' ]] || iommu=()
    [[ -z $qemu ]] || { kill "$qemu" && wait "$qemu"; } || true
    timeout 900 qemu-system-x86_64 -accel tcg -cpu max -smp 2,sockets=2 -m 1536 -nodefaults -display none -no-reboot \
        -machine q35,kernel-irqchip=split "${iommu[@]}" \
        -object memory-backend-ram,id=ram0,size=768M -numa node,cpus=0,memdev=ram0 \
        -object memory-backend-ram,id=ram1,size=768M -numa node,cpus=1,memdev=ram1 \
        -kernel "$image/vmlinuz" -initrd "$image/initramfs" \
        -append "$kernel_flags rdinit=/usr/lib/systemd/systemd" \
        -serial "file:$image/console" -serial pipe:agent -monitor pipe:monitor \
        -netdev tap,id=intel,ifname=intel,script=no,downscript=no \
        -device e1000,netdev=intel,addr=3,mac=$intel_mac,romfile= \
        -netdev tap,id=virtio,ifname=virtio,queues=4,script=no,downscript=no \
        -device virtio-net-pci,netdev=virtio,addr=4,mq=on,rss=on,hash=on,vectors=10,disable-legacy=on,iommu_platform=on,romfile= \
        >agent.out 2>"$image/qemu.log" &
    qemu=$!
    exec {from_guest}<agent.out
    answer
    guest "modprobe -a e1000 && modprobe -a virtio_pci virtio_net && tickmesh keygen --key-file /etc/tickmesh/key" \
        "&& chgrp tickmesh /etc/tickmesh/key && chmod 640 /etc/tickmesh/key"
    # qemu's firmware puts these slots on no node.
    guest "echo 1 | tee /sys/bus/pci/devices/$intel/numa_node >/sys/bus/pci/devices/$virtio/numa_node"
    guest cat /etc/tickmesh/key
    (umask 077 && echo "$output" >key)
}

share_virtio_by_xdp() {
    guest "ip address add 198.19.0.9/24 dev eth1 && ip link set eth1 up"
    configure 'xdp = "eth1"' 'listen = "198.19.0.9:40000"'
    add_drop_in xdp.conf
    serve
    play 198.19.0.9:40000
    ping -q -c 1 -w $patience_s 198.19.0.9 >/dev/null || fail "the guest's kernel does not answer beside XDP"
    stop
    holds '.pmd == "af_xdp" and .counters.joins == 16'
}

share_a_bond_by_xdp() {
    guest "modprobe bonding max_bonds=0 && ip link add bond0 type bond mode active-backup && ip address flush eth1" \
        "&& ip link set eth1 down && ip link set eth1 master bond0 && ip link set bond0 up" \
        "&& ip address add 198.19.0.9/24 dev bond0 && $(command -v ip) address add 2001:2:0:19::9/64 dev bond0 nodad"
    # As on a wire, the frames then have whole checksums.
    ethtool -K virtio tx off >/dev/null
    serve 'xdp = "bond0"' 'listen = ["198.19.0.9:40000", "[2001:2:0:19::9]:40000"]' 'workers = 2'
    says 'af_xdp in generic mode'
    play 198.19.0.9:40000
    play '[2001:2:0:19::9]:40000'
    stop
    holds '.counters.joins >= 16 and (.drops["device.left_to_kernel"] // 0) == 0'
    refused 'eth1 carries bond0' tickmesh-nic bind eth1
    guest "ip link delete bond0 && ip link set eth1 up && ip address add 198.19.0.9/24 dev eth1" \
        "&& rm /etc/systemd/system/tickmesh.service.d/xdp.conf && systemctl daemon-reload"
}

reserve_memory_on_the_nics_node() {
    refused 'checks failed' tickmesh doctor --pci $intel --json
    holds '[.findings[] | select(.status == "fail") | .check] == ["hugepages", "binding"]'
    refused 'the kernel gave 0 of 1 pages' tickmesh-hugepages reserve 1 --size 1G
    guest tickmesh-hugepages reserve 128 --node 1 --mount /mnt/huge --persist
    # What the next boot would do.
    guest "echo 0 >/proc/sys/vm/nr_hugepages && umount /mnt/huge && systemd-tmpfiles --create && mount -a" \
        "&& tickmesh-hugepages status"
    says 'node 1: 128 pages of 2M, 128 free, 128 at boot'
    says 'mounted on /mnt/huge'
}

bind_nics() {
    refused 'eth1 carries a route' tickmesh-nic bind eth1
    guest "tickmesh-nic bind eth1 --force --user tickmesh && systemctl enable tickmesh-nic@$intel" \
        "&& systemctl start tickmesh-nic@$intel"
    guest tickmesh doctor --pci $intel --json
    holds '.ok and ([.findings[] | select(.status != "ok")] == [])'
    says 'net_e1000_em drives 8086:100e'
}

play_on_intel() {
    # Nothing but an announcement can mend this entry, since nothing is sent to the address meanwhile.
    ip neighbour replace 198.18.0.1 dev intel lladdr 02:00:00:00:00:99 nud stale
    serve "pci = \"$intel\"" 'listen = "198.18.0.1:40000"' 'hugepages = "required"'
    says 'net_e1000_em'
    says 'hugepages; workers on cores [1]'
    eventually has_neighbour 198.18.0.1 $intel_mac
    guest "grep -E '^(Uid|CapEff|Seccomp):' /proc/\$(pidof tickmesh)/status | xargs"
    says 'Uid: 900 900 900 900 CapEff: 0000000000000000 Seccomp: 2'
    refused 'a process has' tickmesh-nic unbind $intel
    refused 'another process has' tickmesh serve --config $config
    echo 'set_link intel off' >&"$monitor"
    eventually try "tail -n 3 /run/log | grep 'link is down'"
    guest ": >/run/log"
    echo 'set_link intel on' >&"$monitor"
    eventually try "grep 'link is up, at 1000 Mbit/s' /run/log"
    guest ": >/run/log && systemctl kill --signal KILL tickmesh"
    eventually try "grep 'link is up' /run/log"
    play 198.18.0.1:40000
    stop
    holds '.pmd == "net_e1000_em" and .link_up and .counters.joins == 16'
}

# The 8254x fills in checksums, which the namespace's kernel verifies.
echo_ipv6_on_intel() {
    serve "pci = \"$intel\"" 'listen = "[2001:2:0:18::1]:40000"' 'echo = true'
    says 'checksum offload'
    eventually try "grep 'link is up' /run/log"
    blast '[2001:2:0:18::1]:40000'
    stop
}

blast() {
    eventually ping -q -c 1 -w 1 "$(tr -d '[]' <<<"${1%:*}")"
    output=$("$TICKMESH" loadgen --blast --server "$1" --flows 200 --pps 400 --duration 1 --json 2>bots.log)
    holds '.echoed > 0 and .strays == 0'
}

predict_queues_on_virtio() {
    serve "pci = \"$virtio\"" "listen = \"$1\"" 'workers = 4' 'echo = true'
    says 'net_virtio, 4 queues, RSS programmed'
    blast "$1"
    stop
    holds '.rss_checked >= 100 and .rss_mispredicted == 0 and all(.queues[]; .rx_packets > 0)'
    jq -r '"\(.rss_mispredicted) of \(.rss_checked) mispredicted; by queue, \([.queues[].rx_packets])"' <<<"$output"
}

play_on_virtio() {
    serve "pci = \"$virtio\"" 'listen = ["198.19.0.1:40000", "[2001:2:0:19::1]:40000"]' 'workers = 4'
    says 'RSS programmed'
    play 198.19.0.1:40000
    play '[2001:2:0:19::1]:40000'
    stop
    holds '.pmd == "net_virtio" and .counters.joins >= 16 and ([.queues[] | select(.rx_packets > 0)] | length > 1)'
}

restore_host() {
    guest "systemctl stop tickmesh-nic@$intel && tickmesh-nic unbind $virtio && tickmesh-nic status"
    says "$intel 8086:100e, e1000 as eth"
    says "$virtio 1af4:1041, virtio-pci as eth"
    guest "tickmesh-hugepages undo >/dev/null && tickmesh-hugepages status && cat /etc/fstab"
    [[ $output == *'node 1: 0 pages of 2M, 0 free'* && $output != *boot* && $output != */mnt/huge* ]] ||
        fail "undo left: $output"
}

play_without_an_iommu() {
    refused 'has no IOMMU' tickmesh-nic bind $intel
    guest "cp /usr/share/tickmesh/noiommu.conf /etc/systemd/system/tickmesh.service.d/ && systemctl daemon-reload" \
        "&& tickmesh-hugepages reserve 128 --node 1" \
        "&& systemctl enable tickmesh-nic@$intel && systemctl start tickmesh-nic@$intel"
    configure "pci = \"$intel\"" 'listen = "198.18.0.1:40000"'
    guest tickmesh doctor --config $config
    serve
    guest "grep Uid: /proc/\$(pidof tickmesh)/status | xargs"
    says 'Uid: 900 900'
    refused 'a process has' tickmesh-nic unbind $intel
    refused 'another process has' tickmesh serve --config $config
    eventually try "grep 'link is up' /run/log"
    play 198.18.0.1:40000
    stop
    guest "systemctl stop tickmesh-nic@$intel && tickmesh-nic status"
    says "$intel 8086:100e, e1000 as eth"
}

folder=$(mktemp -d) qemu=
trap '[[ -z $qemu ]] || kill "$qemu"; rm -rf "$folder"' EXIT
cd "$folder"
for part in plug_in boot share_virtio_by_xdp reserve_memory_on_the_nics_node share_a_bond_by_xdp bind_nics \
    play_on_intel echo_ipv6_on_intel \
    'predict_queues_on_virtio 198.19.0.1:40000' 'predict_queues_on_virtio [2001:2:0:19::1]:40000' \
    play_on_virtio restore_host 'boot without an IOMMU' play_without_an_iommu; do
    read -r -a words <<<"$part"
    step "${part//_/ }"
    "${words[@]}"
done
step "rehearse: ok"
