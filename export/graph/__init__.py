"""An ONNX graph as plain nodes and arrays, and the tools to edit, trace and run one."""
