#!/usr/bin/env bash
# Installs the clients under test, into .venv-clients and tests/clients/node_modules.
set -euo pipefail
cd "$(dirname "$0")/../.."
home=$PWD/.venv-clients
export PATH="$home/programs/bin:$PATH"

missing=()
command -v nginx > /dev/null || missing+=(nginx)
command -v valkey-server > /dev/null || missing+=(valkey-server)
node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2> /dev/null || missing+=("nodejs>=22")
if [ ${#missing[@]} -gt 0 ]; then
    if ! command -v micromamba > /dev/null; then
        echo "The client tests need ${missing[*]}. Install that, or micromamba, which can fetch it." >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$home/programs" --channel conda-forge "${missing[@]}"
fi

"${PYTHON:-python3}" -m venv "$home"
"$home/bin/pip" install --quiet --no-compile langchain-openai==1.8.11 \
    anthropic==2.25.0 "openai-agents[voice]==0.28.0" mcp==2.4.1
npm install --prefix tests/clients --no-package-lock --no-audit --no-fund --ignore-scripts --silent
