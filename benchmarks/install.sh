#!/usr/bin/env bash
# Installs the committed project from a wheel and from its git URL, outside the checkout, and
# runs the README's first program with each.
set -euo pipefail
repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
awk '/^```python/ { on = 1; next } on && /^```/ { exit } on' "$repository/README.md" > first.py
cat >> first.py <<'END'
answer = predict(["so slow", "fine film"])
assert [labels[0] for labels in answer["labels"]] == ["bad", "good"], answer
print("Served by", kp.__version__, "from", kp.__file__)
END
echo text,label > reviews.csv
for n in $(seq 200); do printf 'Fine film %s,good\nSo slow %s,bad\n' "$n" "$n"; done >> reviews.csv
python3 -m venv venv
venv/bin/pip wheel -q --no-deps "git+file://$repository"

for source in ./kerasprefetch-*.whl "git+file://$repository"; do
    venv/bin/pip install -q "$source"
    echo "$source"
    venv/bin/python first.py | grep "^Served"
    venv/bin/pip uninstall -q -y kerasprefetch
done
