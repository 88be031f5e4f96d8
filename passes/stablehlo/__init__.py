"""Lower the StableHLO of JAX exports to plain ops. Importing this registers the pass, but loads no jaxlib."""

from passes.stablehlo.lower import uses_stablehlo

__all__ = ["uses_stablehlo"]
