#!/usr/bin/env bash
# Installs lm-eval in .venv-lm-eval, which borrows torch and transformers from .venv.
set -euo pipefail
cd "$(dirname "$0")/../.."

.venv/bin/python -m venv --clear --without-pip .venv-lm-eval
packages='import sysconfig; print(sysconfig.get_path("purelib"))'
.venv/bin/python -c "$packages" > "$(.venv-lm-eval/bin/python -c "$packages")/borrowed.pth"

install=(.venv-lm-eval/bin/python -m pip install --quiet --no-compile)
"${install[@]}" accelerate==1.16.0 datasets==5.2.0 more-itertools sacrebleu tenacity
# Its other dependencies are large, and serve metrics that the tests do not use.
"${install[@]}" --no-deps lm-eval==0.4.13
