#!/usr/bin/env bash
# Installs the committed project from a wheel and from its git URL, outside the checkout, and
# trains and exports with each.
set -euo pipefail
repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp "$repository/examples/classify_text.py" .
python3 -m venv venv
venv/bin/pip wheel -q --no-deps "git+file://$repository"

for source in ./kerasprefetch-*.whl "git+file://$repository"; do
    venv/bin/pip install -q "$source"
    echo "$source"
    venv/bin/python classify_text.py | grep -E "^(Held-out|Exported)"
    venv/bin/pip uninstall -q -y kerasprefetch
done
