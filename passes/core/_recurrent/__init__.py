"""The fused recurrent ops, written in plain ops."""
