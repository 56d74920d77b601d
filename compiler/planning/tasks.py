"""Groups steps into tasks. Threads share out the rows of a task, and wait for each other only between tasks."""

from __future__ import annotations

from typing import Sequence

from edgewright.compiler import program as p
from edgewright.compiler.planning.steps import Copy, Step, reach


def group(tensors: list[p.Tensor], steps: Sequence[Step]) -> list[list[Step]]:
    """A step joins the task before it unless it reads, of that task's results, rows other than its own."""
    tasks: list[list[Step]] = []
    for step in steps:
        if tasks and not any(_must_wait(tensors, step, earlier) for earlier in tasks[-1]):
            tasks[-1].append(step)
        else:
            tasks.append([step])
    return tasks


def _must_wait(tensors: list[p.Tensor], step: Step, earlier: Step) -> bool:
    if step.need is not None and earlier.need is None:
        return True
    written = set(earlier.written)
    by_rows = earlier.shape[0] == step.shape[0] and not isinstance(earlier.operation, p.Attention)
    if any(part.tensor in written for view in p.sources(step.operation) for part in view):
        return not (by_rows and _reads_own_rows(tensors, step))
    return not by_rows and any(part.tensor in written for view in step.loads for part in view)


def _reads_own_rows(tensors: list[p.Tensor], step: Step) -> bool:
    operation = step.operation
    if isinstance(operation, p.Conv):
        one_row = operation.weights.shape[2] == 1 and operation.strides[0] == 1
        return one_row and not any(reach(tensors, operation, step.shape))
    return isinstance(operation, (Copy, p.Mean))
