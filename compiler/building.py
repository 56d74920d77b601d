"""Compiles a checked program: plans it, emits a kernel for each step, and has LLVM make machine code."""

from __future__ import annotations

from functools import partial
from typing import Callable

import numpy as np

from edgewright.compiler import program as p
from edgewright.compiler.cpus import Cpu
from edgewright.compiler.ir import Function
from edgewright.compiler.kernels import attention, decode, dense, depthwise, maps, moves, resize, runner, winograd
from edgewright.compiler.kernels.kernel import Kernel
from edgewright.compiler.linking import machine_code
from edgewright.compiler.planning import sparsity, tasks
from edgewright.compiler.planning.layout import LINE, SLACK, Layout, round_up
from edgewright.compiler.planning.rewriting import Rewriter
from edgewright.compiler.planning.steps import Copy, Pick, Step, whole
from edgewright.compiler.running.build import Build, Call, Map
from edgewright.compiler.running.frame import HEADER
from edgewright.compiler.running.memory import allocate

MAX_ARENA = 4 << 30

_KERNELS: dict[type, Callable[..., None]] = {
    type(None): maps.elementwise,
    p.Mean: maps.mean,
    p.Resize: maps.bilinear,
    p.MaxPool: moves.max_pool,
    p.Attention: attention.attention,
    Copy: moves.copy,
    Pick: moves.pick,
}


def build(program: p.Program, cpu: Cpu) -> Build:
    """The program must have passed `checker.check`."""
    rewriter = Rewriter(program, cpu.lanes)
    for stage in program.stages:
        rewriter.add(stage)
    outputs = {name: rewriter.single(rewriter.floats(view)) for name, view in program.outputs}
    kept = list(outputs.values())
    if program.decoder:
        sparsity.add_gates(rewriter, program.decoder)
        kept += [level.box + level.classes + level.extra for level in program.decoder.levels]
    tensors = rewriter.tensors
    grouped = tasks.group(tensors, sparsity.needed_steps(tensors, rewriter.steps, [*outputs.values()], program.decoder))
    layout = Layout(tensors, grouped, kept, cpu.lanes, HEADER.size + SLACK)

    if layout.size > MAX_ARENA:
        raise p.ProgramError(f"a frame needs {layout.size} bytes of buffers, and the limit is {MAX_ARENA}")

    module = _Module(cpu, layout)
    calls = [[module.add("resize", resize.resize, tensors[p.IMAGE].height)]]
    calls += [[call for step in task for call in module.add_step(step)] for task in grouped]
    results = None
    if program.decoder:
        decoding = decode.Decoding(layout, program.decoder)
        calls += [[module.add("decode", decoding.score, 1)], [module.add("NMS", decoding.finish, 1)]]
        results = decoding.results

    constants = allocate(len(module.constants) + LINE)
    constants[: len(module.constants)] = np.frombuffer(module.constants, np.uint8)
    image_view = whole(tensors, p.IMAGE)
    image, grid = _map(layout, image_view), layout.grid(image_view)
    border = (image.origin - grid.origin, grid.plane, np.asarray(tensors[p.IMAGE].zero).tolist())
    sizes = round_up(layout.size + SLACK, LINE), round_up(module.scratch_size, LINE)
    output_maps = {name: _map(layout, view) for name, view in outputs.items()}
    code, functions = machine_code(module.text(), cpu)
    return Build(code, constants, functions, calls, *sizes, image, border, output_maps, results)


def _kernel_for(cpu: Cpu, step: Step) -> Callable[..., None]:
    if not isinstance(step.operation, p.Conv):
        return _KERNELS[type(step.operation)]
    if p.is_depthwise(step.operation):
        return depthwise.depthwise
    return winograd.winograd if winograd.pays(cpu, step) else dense.dense


def _map(layout: Layout, view: p.View) -> Map:
    grid, size = layout.grid(view), p.size(layout.tensors, view)
    return Map(int(layout.offsets(view)[0]), grid.cell, grid.row, grid.plane, *size, p.channels(view))


class _Module:
    """Collects kernels and their constants. Kernels with the same code become one function."""

    def __init__(self, cpu: Cpu, layout: Layout) -> None:
        self._cpu, self._layout = cpu, layout
        self._names: dict[str, str] = {}
        self._declarations: set[str] = set()
        self.constants = bytearray()
        self.scratch_size = 0
        for emit in (runner.run, runner.serve, runner.stop, runner.peak):
            self._define(emit(cpu), emit.__name__)

    def add_step(self, step: Step) -> list[Call]:
        """The step's kernel, then one for each border that its results need."""
        operation, layout = step.operation, self._layout
        emit = _kernel_for(self._cpu, step)
        rows = attention.tile_count(self._cpu, step) if isinstance(operation, p.Attention) else step.shape[0]
        work = p.multiply_adds(operation, step.shape[0] * step.shape[1])
        call = self.add(step.name, partial(emit, step=step), rows)
        call = call._replace(multiply_adds=work, is_sparse=step.need is not None)
        bordered = [tensor for tensor in step.written if any(layout.borders[tensor])]
        return [call, *(self.add(step.name, partial(moves.border, tensor=tensor), rows) for tensor in bordered)]

    def add(self, stage: str, emit: Callable[[Kernel], None], rows: int) -> Call:
        k = Kernel(self._cpu, self._layout)
        emit(k)
        constants, entry = k.constants()
        call = Call(stage, self._define(k, f"kernel{len(self._names)}"), len(self.constants) + entry, rows)
        self.constants += constants
        self.scratch_size = max(self.scratch_size, k.scratch_size)
        return call

    def text(self) -> str:
        definitions = [f"define void @{name}{text}" for text, name in self._names.items()]
        return "\n".join([*sorted(self._declarations), *definitions])

    def _define(self, function: Function, name: str) -> str:
        self._declarations |= function.declarations
        return self._names.setdefault(function.text(), name)
