#!/usr/bin/env bash
# Generates npm packages, and plays with them in Chromium. `browser.sh lint` only runs the linter and the type checker.
set -euo pipefail
# shellcheck source=scripts/platforms/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$repository"

programs=$repository/client/bindings/tests/programs/browser
tools=$target/browser-tools
bin=$tools/node_modules/.bin
serve_flags=(--webtransport)
need npm:npm
npm install --silent --no-audit --no-fund --prefer-offline --prefix "$tools" @biomejs/biome@2.6.11 typescript@7.1.2

# Installs the package in the folder $1 as a user would, in $1/page, and checks the types of the program $2 against it.
check_types() {
    mkdir -p "$1/page"
    cp "$2" "$1/page/main.ts"
    (
        cd "$1/page"
        echo '{"type": "module"}' >package.json
        npm install --silent --no-audit --no-fund "./$(npm pack --silent ..)"
        "$bin/tsc" --ignoreConfig --noEmit --strict --target es2022 --module preserve --lib es2022,dom main.ts
    )
}

# The same, and makes a page of the program.
build() {
    check_types "$@"
    "$bin/esbuild" --log-level=warning --bundle --format=esm --outfile="$1/page/main.js" "$1/page/main.ts"
    cp "$1"/page/node_modules/tickmesh-*/dist/client.wasm "$1/page"
    echo '<!doctype html><script type="module" src="main.js"></script>' >"$1/page/index.html"
}

(cd client/bindings && "$bin/biome" check --error-on-warnings typescript tests/programs/browser)
if [[ ${1:-} == lint ]]; then
    write_sources zoo typescript "$folder/zoo"
    check_types "$folder/zoo" "$programs/player.ts"
    write_sources quest typescript "$repository/games/quest-web/client"
    cd games/quest-web
    npm install --silent --no-audit --no-fund --prefer-offline
    npm run --silent lint
    npm run --silent build
    exit
fi

need chromium:chromium
npm install --silent --no-audit --no-fund --prefer-offline --prefix "$tools" esbuild@0.28.2 puppeteer-core@24.10.0 sirv@3.0.2
cp "$programs/drive.mjs" "$tools"
drive=(node "$tools/drive.mjs")

build_zoo
cargo build --bin army-hash --example zoo
build_tutorial
use_wasm_toolchain
CARGO_TARGET_DIR=$target "$market" bindings typescript --out "$folder/market-web"
blocks browser.md ts >"$folder/example.ts"
build "$folder/market-web" "$folder/example.ts"
serve_tutorial
"${drive[@]}" "$folder/market-web/page" example "$market_token" >"$folder/example.out"
expect example.out '.status == "Playing" and .traders > 0'
kill "$server"

cd "$repository"
"$zoo" bindings typescript --out "$folder/zoo"
build "$folder/zoo" "$programs/player.ts"
player=("${drive[@]}" "$folder/zoo/page")
check_all "${player[@]}"
serve misuse "$zoo"
cp "$folder/market-web/dist/client.wasm" "$folder/zoo/page/other.wasm"
"${player[@]}" misuse "$(token 1)" >"$folder/misuse.out"
expect misuse.out '([.full, .text, .range] | all(test("^BadArgument.*(feeds|tags)"))) and (.library | startswith("WrongHeader"))
    and (.panic | test("^Panicked.*the lion is out")) and (.unsupported | test("^Unsupported.*this browser has none"))'
"${player[@]}" hidden "$(cd "$folder" && "$zoo" token --server "$address" --timeout 5 --client-id 2 --user-data herald)" >"$folder/hidden.out"
expect hidden.out '.seconds > 14 and .status == "Playing" and .messages >= 14 and .moved > 1.4 and .moved < 7'

cargo build --release --package tickmesh-army-hash --target wasm32-unknown-unknown --target-dir "$target/bindings/.target" \
    --config "target.wasm32-unknown-unknown.rustflags=['--cfg', 'getrandom_backend=\"custom\"']"
mkdir "$folder/army"
cp "$target/bindings/.target/wasm32-unknown-unknown/release/army-hash.wasm" "$folder/army"
cp "$programs/army.html" "$folder/army/index.html"
"${drive[@]}" "$folder/army" >"$folder/army.out"
expect army.out ".hash == \"$("$target/debug/army-hash")\""
echo "check-browser: ok"
