"""The five steps of `convert`, one module each: load, prepare data, build, select and write."""
