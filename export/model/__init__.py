"""A detector on its way to a bundle: a list of graphs, and the pipeline that runs them."""
