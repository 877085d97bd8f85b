#!/usr/bin/env bash
# Lints and builds the examples in backends, and has each one's tokens join a real server on loopback.
# Needs npm, mono-mcs and libsodium-dev. .ci/run lints the Python example, with the other Python files.
set -euo pipefail
cd "$(dirname "$0")/.."

examples=$PWD/backends
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
built=$target/token-examples
venv=$target/ci-venv

[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$examples/python/requirements.txt"

mkdir -p "$built"
cp "$examples"/typescript/*.{json,ts} "$built"
(
    cd "$built"
    npm install --silent --no-audit --no-fund --prefer-offline
    node_modules/.bin/biome check --error-on-warnings ./*.ts
    node_modules/.bin/tsc
)

mcs -warn:4 -warnaserror -out:"$built/IssueToken.exe" "$examples"/csharp/*.cs

for example in "'$venv/bin/python' '$examples/python/issue_token.py'" "node '$built/dist/main.js'" \
    "mono '$built/IssueToken.exe'"; do
    echo "check-tokens: $example"
    TICKMESH_TOKEN_EXAMPLE=$example cargo test --quiet --workspace --test process -- --ignored keys::examples
done
