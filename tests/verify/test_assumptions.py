import pytest

from edgewright.runtime.spec import Head, Input, Spec
from edgewright.verify.verdict.assumptions import assumed_sentence


def sentence(*guessed):
    return assumed_sentence(Spec(Input(64, 64), Head("yolox", (8,)), ("a",), 0.5, guessed))


def test_nothing_is_said_of_a_spec_that_is_all_stated():
    assert sentence() is None


def test_the_sentence_names_each_assumption_once_and_its_option():
    assert sentence("std", "mean", "color") == (
        "The colour order and normalisation are assumed, not stated by the model; "
        "if they are wrong, this verdict cannot tell: give --color, --mean and --std."
    )


@pytest.mark.parametrize(
    ("field", "start"),
    [("fit", "The resizing is assumed"), ("names", "The class names are assumed"), ("gamma", "The gamma is assumed")],
)
def test_one_assumption(field, start):
    assert sentence(field).startswith(start)
