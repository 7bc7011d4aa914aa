#!/usr/bin/env bash
# Installs the benchmarks' peers and inputs on Debian 12, beyond what .ci/run installs. Needs root and micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."

apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
  libexpat1-dev libllvm14 libssl-dev libxml2-dev libz3-dev libzstd-dev llvm-16-dev time
tools=${OBJSMITH_TOOLS:-$HOME/.cache/objsmith-tools}
[ -d "$tools/mold/conda-meta" ] || micromamba create -y -q -p "$tools/mold" -c conda-forge mold
# An older pip's scripts import `re`, which adds a third to the start of a relink's client.
.venv/bin/pip install -q --upgrade pip
.venv/bin/pip install -q -e '.[bench]'
