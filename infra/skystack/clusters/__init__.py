"""What is known about clusters: the local index, and what their clouds and nodes report."""
