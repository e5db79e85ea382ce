"""Every public name has a numpydoc docstring, whose example runs."""

import doctest
import importlib
import inspect

import pytest

import anyols


def documented(module):
    """Each public name, and each public method of a class among them."""
    for name in module.__all__:
        yield name, (value := getattr(module, name))
        own = [kind for kind in getattr(value, "__mro__", ()) if kind.__module__.startswith("anyols")]
        for kind in own:
            for method, function in vars(kind).items():
                if inspect.isfunction(function) and not method.startswith("_") and "extra" not in method:
                    yield f"{name}.{method}", function


@pytest.mark.parametrize(
    "path", ["anyols", "anyols.formula", "anyols.plot", "anyols.sklearn", "anyols.torch"]
)
def test_docstrings(xp, path):
    if xp.name != ("torch" if path == "anyols.torch" else "numpy"):
        pytest.skip("once, where the libraries are installed")
    names, runner = {"anyols": anyols, "torch": xp.module}, doctest.DocTestRunner()
    for name, value in documented(importlib.import_module(path)):
        sections = ["Examples"]
        if inspect.isfunction(value):
            sections += ["Returns"] * (inspect.signature(value).return_annotation not in (None, "None"))
            sections += ["Parameters"] * bool(set(inspect.signature(value).parameters) - {"self"}) + [
                "Raises"
            ]
        for section in sections:
            assert f"{section}\n{'-' * len(section)}\n" in inspect.getdoc(value), f"{name} lacks {section}"
        runner.run(doctest.DocTestParser().get_doctest(inspect.getdoc(value), dict(names), name, None, 0))
    assert runner.failures == 0
    assert runner.tries > 0
