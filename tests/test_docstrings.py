"""Public functions say what they return, and their examples run."""

import doctest
import inspect

import numpy as np
import pytest

from pixvox import detect, radiance, rays, sparse

FUNCTIONS = {
    f"{part.__name__}.{name}": getattr(part, name)
    for part in (detect, radiance, rays, sparse)
    for name in part.__all__
    if inspect.isfunction(getattr(part, name))
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_result_is_described(name):
    assert "Returns:" in FUNCTIONS[name].__doc__


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if ">>>" in FUNCTIONS[name].__doc__])
def test_the_example_gives_what_it_shows(name):
    names = {"np": np, "detect": detect, "rays": rays, "sparse": sparse}
    example = doctest.DocTestParser().get_doctest(FUNCTIONS[name].__doc__, names, name, None, 0)
    assert doctest.DocTestRunner().run(example).failed == 0
