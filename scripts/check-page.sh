#!/usr/bin/env bash
# Lints the live page, and checks its formatting and its types. With --write, Biome first mends what it can.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=$(realpath -m "${CARGO_TARGET_DIR:-target}/page-tools")
npm install --silent --no-audit --no-fund --prefer-offline --prefix "$tools" @biomejs/biome@2.6.11 typescript@7.1.2
cd src/admin/page
"$tools/node_modules/.bin/biome" check --error-on-warnings "$@" .
"$tools/node_modules/.bin/tsc"
