"""Finding the subgraphs that TensorRT can compute, and outlining them into functions."""
