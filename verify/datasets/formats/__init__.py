"""One module for each label format. Its `find(tree)` lists the parts that it can read, each into a `Builder`."""
