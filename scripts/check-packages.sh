#!/usr/bin/env bash
# Installs tickmesh as users do, from a .deb and with `cargo install --git`, and plays on each outside the checkout.
# Name `deb` or `cargo` to check only that. It needs root, for namespaces in which the host is left as it was.
set -euo pipefail

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
target=$(realpath -m "${CARGO_TARGET_DIR:-$repository/target}")

fail() {
    echo "check-packages: $*" >&2
    exit 1
}

# Runs the server's command line that follows $1, and bots against it with the key file $1.
play() {
    ip link set lo up
    "${@:2}" --duration 60 --players 10 &
    local server=$! report status=0
    report=$(tickmesh loadgen --key-file "$1" --players 10 --duration 1 --json) || status=$?
    kill "$server"
    wait "$server" || fail "the server failed"
    [[ $status == 0 && $(jq '.players == 10 and .verified_states > 0' <<<"$report") == true ]] ||
        fail "the bots did not play: $report"
    [[ $(tickmesh loadgen --blast --io dpdk --hugepages never --mbufs 4095 --pps 1000 --duration 0.2 --json |
        jq '.pmd == "net_ring" and .echoed > 0') == true ]] || fail "DPDK carried nothing"
}

# dpkg installs for real, onto overlays that end with the namespace.
installed_deb() {
    local package=$1 folder exposure
    mount -t tmpfs tmpfs /run
    cp "$package" /run/tickmesh.deb
    for folder in etc usr var; do
        mkdir -p "/run/$folder"/{upper,work}
        mount -t overlay overlay -o "lowerdir=/$folder,upperdir=/run/$folder/upper,workdir=/run/$folder/work" "/$folder"
    done
    cd /run
    PATH=/usr/sbin:/usr/bin:/sbin:/bin
    dpkg --no-triggers --install tickmesh.deb
    [[ $(stat -c '%a %U:%G' /etc/tickmesh/key) == '640 root:tickmesh' ]] || fail "the key has the wrong owner or mode"
    play /etc/tickmesh/key setpriv --reuid tickmesh --regid tickmesh --clear-groups \
        tickmesh serve --config /etc/tickmesh/tickmesh.toml
    compgen -G '/var/lib/tickmesh/world/*.tmrec' >/dev/null || fail "the packaged config kept no world"
    tickmesh doctor --config /etc/tickmesh/tickmesh.toml
    tickmesh-hugepages --help >/dev/null
    tickmesh-nic --help >/dev/null
    bash -c 'source /usr/share/bash-completion/completions/tickmesh && complete -p tickmesh'

    # The analyser only warns of a line that it ignores.
    local complaints
    complaints=$(systemd-analyze verify /usr/lib/systemd/system/tickmesh{,-nic@}.service 2>&1) || fail "$complaints"
    ! grep tickmesh <<<"$complaints" || fail "systemd does not accept the lines above"
    # In tenths: as installed, and then with the capabilities for XDP.
    for exposure in 20 27; do
        systemd-analyze security --offline=true --threshold=$exposure /usr/lib/systemd/system/tickmesh.service | tail -n 1
        install -D -t /etc/systemd/system/tickmesh.service.d -m 644 /usr/share/tickmesh/xdp.conf
    done

    echo '# ours' >>/etc/tickmesh/tickmesh.toml
    sha256sum /etc/tickmesh/* >before
    dpkg --no-triggers --install tickmesh.deb
    sha256sum --check --quiet before || fail "installing again changed the key or the config"
    dpkg --no-triggers --purge tickmesh
    [[ ! -e /etc/tickmesh && ! -e /usr/bin/tickmesh ]] || fail "a purge left files behind"
}

installed_by_cargo() {
    cd "$1"
    PATH=$1/bin:$PATH
    tickmesh keygen
    play tickmesh.key tickmesh serve
}

check_deb() {
    local package
    package=$("$repository/scripts/deb.sh")
    unshare --mount --net "$repository/scripts/check-packages.sh" --inside deb "$package"
}

# The source is a commit of the working tree. Most dependencies come ready from target/, and our own crates are built
# anew. The program's is left unoptimised, since it has a copy of the engine for each game.
check_cargo() {
    local source=$target/check-packages/source
    rm -rf "${source%/*}"
    mkdir -p "$source"
    git -C "$repository" ls-files -z --cached --others --exclude-standard |
        tar -c -C "$repository" --null --ignore-failed-read -T - | tar -x -C "$source"
    git -C "$source" init --quiet
    git -C "$source" add --all --force
    GIT_AUTHOR_DATE='@0 +0000' GIT_COMMITTER_DATE='@0 +0000' \
        git -C "$source" -c user.name=tickmesh -c user.email= -c commit.gpgsign=false commit --quiet --message Snapshot
    # Cargo takes files in its own checkouts for unchanged, so it would use our crates from an earlier commit.
    rm -rf "$target"/debug/.fingerprint/tickmesh*
    home=$(mktemp -d)
    trap 'rm -rf "$home"' EXIT
    (cd "$home" && CARGO_INCREMENTAL=0 cargo install --git "file://$source" tickmesh --locked --root "$home" \
        --target-dir "$target" --debug --config profile.dev.package.tickmesh.opt-level=0)
    unshare --net "$repository/scripts/check-packages.sh" --inside cargo "$home"
}

[[ $EUID == 0 ]] || fail "run this as root"
command -v jq >/dev/null || fail "jq is not installed: run \`scripts/setup.sh ci\`"
case ${1:-all} in
--inside)
    [[ $(readlink /proc/self/ns/net) != "$(readlink /proc/$PPID/ns/net)" ]] || fail "--inside is for this script alone"
    if [[ $2 == deb ]]; then installed_deb "$3"; else installed_by_cargo "$3"; fi
    exit
    ;;
deb) check_deb ;;
cargo) check_cargo ;;
all)
    check_deb
    check_cargo
    ;;
*) fail "usage: $0 [deb|cargo]" ;;
esac
echo "check-packages: ok"
