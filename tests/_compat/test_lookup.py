import ast
import sys
from pathlib import Path

import keras
import pytest
import tensorflow as tf

import kerasprefetch as kp
from kerasprefetch._compat import lookup


def test_no_module_imports_a_private_name_of_keras_or_tensorflow():
    for path in Path(kp.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                source = ast.unparse(node)
                assert "keras.src" not in source and "tensorflow.python" not in source, path


def test_a_module_is_imported_at_first_use_and_one_that_has_moved_names_the_versions():
    moved = lookup.PrivateModule("keras.src.gone")
    with pytest.raises(RuntimeError, match=f"`name`.*{keras.__version__}.*{tf.__version__}"):
        moved.name()
    assert lookup.PrivateModule("sys").path is sys.path
