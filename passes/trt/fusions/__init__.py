"""Rewrites that make a segment run faster on a GPU. They apply inside engines only."""

from passes.manager import Rule

FUSIONS: list[list[Rule]] = []
