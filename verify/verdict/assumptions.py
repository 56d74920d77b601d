"""What a spec only assumes, in words. The reference and the engine share the spec, so no comparison can test it."""

from __future__ import annotations

from typing import Sequence

from edgewright.runtime.spec import Spec

# For each field of `Spec.guessed`: what it is called, and what the user gives to settle it.
_FIELDS = {
    "color": ("colour order", "--color"),
    "mean": ("normalisation", "--mean"),
    "std": ("normalisation", "--std"),
    "fit": ("resizing", "--fit"),
    "size": ("input size", "--size"),
    "offset": ("grid offset", "--offset"),
    "anchors": ("anchors", "--anchors"),
    "names": ("class names", "--names"),
    "activation": ("activation", "an ONNX export of the model"),
}
_PLURAL = ("anchors", "class names")


def assumed_sentence(spec: Spec, result: str = "this verdict") -> str | None:
    """One sentence on the fields in `spec.guessed` and how to state them, or None if there are none.

    `result` names what the sentence stands beside, such as "this score".
    """
    # A program on the host keeps its anchors to itself, so no option sets them.
    fields = {**_FIELDS, "anchors": ("anchors", "the whole model's file")} if spec.host else _FIELDS
    known = [words for field, words in fields.items() if field in spec.guessed]
    # A later release may have written fields that this one has no words for.
    subjects = [*dict.fromkeys(subject for subject, _ in known), *(x for x in spec.guessed if x not in _FIELDS)]
    if not subjects:
        return None
    verb, pronoun = ("are", "they") if len(subjects) > 1 or subjects[0] in _PLURAL else ("is", "it")
    advice = f": give {_listed([remedy for _, remedy in known])}" if known else ""
    return (
        f"The {_listed(subjects)} {verb} assumed, not stated by the model; "
        f"if {pronoun} {verb} wrong, {result} cannot tell{advice}."
    )


def _listed(words: Sequence[str]) -> str:
    return words[0] if len(words) == 1 else f"{', '.join(words[:-1])} and {words[-1]}"
