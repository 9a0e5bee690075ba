"""A program written against a release keeps working.

`stored/signatures.json` holds what has been promised. Names and optional arguments may be added;
`python -m tests.test_api` then records them.
"""

import inspect
import json
from pathlib import Path

import pytest

from docs import make_api

STORED = Path(__file__).parent / "stored" / "signatures.json"


def signatures():
    found = {}
    for name, member in make_api.public():
        if not inspect.ismodule(member):
            for title, entry in [(name, member), *make_api.methods(name, member)]:
                found[title] = list(map(describe, make_api.signature(entry).parameters.values()))
    return found


def describe(parameter):
    return f"keyword {parameter}" if parameter.kind is parameter.KEYWORD_ONLY else str(parameter)


def positional(parameters):
    return [p for p in parameters if not p.startswith(("keyword ", "**"))]


def test_every_promised_call_still_works():
    now = signatures()
    for name, promised in json.loads(STORED.read_text()).items():
        assert name in now
        assert set(promised) <= set(now[name]), name
        assert positional(now[name])[: len(positional(promised))] == positional(promised), name
        assert all("=" in p or "*" in p for p in set(now[name]) - set(promised)), name


def test_every_public_call_is_recorded():
    if signatures() != json.loads(STORED.read_text()):
        pytest.fail("Record the additions with `python -m tests.test_api`.")


def test_the_reference_is_current():
    stored = Path(make_api.__file__).with_name("api.md").read_text("utf-8")
    assert stored == make_api.page(), "Run `make docs`."


if __name__ == "__main__":
    lines = [f"  {json.dumps(name)}: {json.dumps(each)}" for name, each in signatures().items()]
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
