"""Serving a model to other programs: TF Serving's REST and gRPC APIs, and a repository for Triton."""
