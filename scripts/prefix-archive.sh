#!/usr/bin/env bash
# Copies a game's static library, and gives the game's prefix to every symbol in it that lacks one. Any number of such
# copies link into one program, each with a Rust runtime of its own.
# It uses GNU binutils. For another system's library, name its tools, as in BINUTILS=x86_64-w64-mingw32-.
set -euo pipefail

fail() {
    echo "prefix-archive: $*" >&2
    exit 1
}

if [[ $# != 3 ]]; then
    echo "usage: $0 PREFIX LIBRARY COPY, as in: $0 arena target/release/libarena.a libarena.a" >&2
    exit 2
fi
prefix=$1 library=$2 copy=$3 tools=${BINUTILS:-}
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# With LLVM's bitcode in it, an object would be read by a plug-in that may be older than Rust's LLVM.
"${tools}objcopy" --remove-section .llvmbc --remove-section .llvmcmd "$library" "$folder/library.a"
"${tools}nm" --extern-only --defined-only --format just-symbols --quiet "$folder/library.a" | sort -u >"$folder/symbols"
grep -qx "${prefix}_last_error" "$folder/symbols" || fail "$library exports no game with the prefix $prefix"
# A library may export several games, and each has this function.
games=$(sed -n 's/_connect_sized$//p' "$folder/symbols" | paste -sd '|')
grep -vE "^($games)_" "$folder/symbols" | sed "s/.*/& ${prefix}_private_&/" >"$folder/renames"
# MinGW's linker keeps one section of each such name, whatever symbol it defines. The section is a symbol too.
sed -n "s/^\.refptr\..*/.rdata\$&=.rdata\$${prefix}_private_&/p" "$folder/symbols" |
    sed 's/.*/--rename-section & --redefine-sym &/' >"$folder/flags"
"${tools}objcopy" --redefine-syms "$folder/renames" "@$folder/flags" "$folder/library.a" "$copy"
