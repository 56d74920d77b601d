"""A model repository for Triton, with the target's own graph."""

from __future__ import annotations

from edgewright.export.deploy.job import DeploymentFiles, Job, labels, script, trtexec

_TYPES = {"uint8": "TYPE_UINT8", "float32": "TYPE_FP32"}


def files(job: Job) -> DeploymentFiles:
    """The repository, with the model `detector`, and the script that builds its plan."""
    graph = job.graph
    shapes, types = graph.shapes(), graph.types()
    lines = ['name: "detector"', 'platform: "tensorrt_plan"', "max_batch_size: 0"]
    for side, names in (("input", graph.inputs), ("output", graph.outputs)):
        lines += [
            f'{side} {{ name: "{name}" data_type: {_TYPES[types[name].name]} dims: {list(shapes[name])} }}'
            for name in names
        ]
    build = trtexec(
        job.builder.target, job.precision, job.model.fp32_nodes, "detector/model.onnx", "detector/1/model.plan"
    )
    contents: dict[str, bytes | str] = {
        "build.sh": script("mkdir -p detector/1", build),
        "detector/config.pbtxt": "\n".join([*lines, ""]),
        "detector/labels.txt": labels(job.model),
        "detector/model.onnx": graph.to_bytes(),
    }
    return DeploymentFiles(contents, job.result)
