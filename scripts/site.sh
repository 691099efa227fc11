#!/usr/bin/env bash
# Build the site in _docs/ from the notebooks' saved outputs, and check its links.
set -euo pipefail
cd "$(dirname "$0")/.."

build=(uv run nbdev_docs --n_workers 0)
if ! command -v quarto >/dev/null; then
    if ! command -v micromamba >/dev/null; then
        echo "Install Quarto, or micromamba so that this script can fetch it." >&2
        exit 1
    fi
    micromamba run -n quarto quarto --version || micromamba create -y -n quarto -c conda-forge quarto
    build=(micromamba run -n quarto "${build[@]}")
fi

export GHCRTS=-A64m # Pandoc collects garbage less often with a larger allocation area.
rm -rf _proc # nbdev's cache keeps deleted pages, and misses changed docstrings.
"${build[@]}"
uv run python scripts/check_site.py _docs
