#!/usr/bin/env bash
# Generates C# packages, compiles them as Unity would, and plays with them. `csharp.sh lint` only formats and compiles.
set -euo pipefail
# shellcheck source=scripts/platforms/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$repository"

programs=$repository/client/bindings/tests/programs/csharp
export DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_NOLOGO=1 DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1
if ! dotnet --list-sdks 2>/dev/null | grep -q '^8\.'; then
    need_conda dotnet dotnet-sdk=8
    export DOTNET_ROOT=$target/dotnet/lib/dotnet
    PATH=$DOTNET_ROOT:$PATH
fi

# Builds the package in the folder $1, and the program $2 against it, as $1/bin/Program.
build() {
    mkdir -p "$1"/{package,program}
    cp "$programs/Package.csproj" "$1/package"
    cp "$programs/Program.csproj" "$2" "$1/program"
    # The empty source keeps the restore off the network.
    dotnet build "$1/program" --configuration Release --source "$1/program" --output "$1/bin" --disable-build-servers --verbosity quiet
    [[ ! -d $1/Plugins ]] || cp "$1"/Plugins/*/*.so "$1/bin"
}

dotnet format whitespace --folder client/bindings --verify-no-changes
if [[ ${1:-} == lint ]]; then
    write_sources zoo csharp "$folder/zoo"
    build "$folder/zoo" "$programs/Player.cs"
    # Quest has the sorts of entity that the zoo lacks.
    write_sources quest csharp "$folder/quest"
    echo 'System.Console.WriteLine(default(Tickmesh.Quest.Entity).Kind);' >"$folder/Quest.cs"
    build "$folder/quest" "$folder/Quest.cs"
    exit
fi

build_zoo
"$zoo" bindings csharp --out "$folder/zoo"
build "$folder/zoo" "$programs/Player.cs"
player=$folder/zoo/bin/Program
check_all "$player"
expect world.out '.garbage == 0' >/dev/null
serve misuse "$zoo"
"$player" misuse "$(token 1)" >"$folder/misuse.out" 2>"$folder/panic.log"
expect misuse.out '(.full | startswith("Argument")) and (.text | startswith("BadArgument")) and (.range | test("^BadArgument.*feeds"))
    and (.panic | test("^Panicked.*the lion is out")) and (.disposed | startswith("ObjectDisposed"))'

build_tutorial
CARGO_TARGET_DIR=$target "$market" bindings csharp --out market-csharp
blocks csharp.md csharp >"$folder/Example.cs"
build market-csharp "$folder/Example.cs"
serve_tutorial
played=$(market-csharp/bin/Program "$market_token")
grep -E '^Playing, with [1-9][0-9]* traders in view' <<<"$played" || fail "the page's program says: $played"

cp market-csharp/bin/*.so "$folder"/zoo/bin/libzoo_2_client.so
"$player" refused "$market_token" >"$folder/other.out"
expect other.out '.error | startswith("WrongHeader")'
rm "$folder"/zoo/bin/*.so
"$player" refused "$market_token" >"$folder/missing.out"
expect missing.out '.error | startswith("System: zoo_2_client is missing")'
echo "check-csharp: ok"
