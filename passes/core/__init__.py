"""The general passes. A pass named `a-b` lives in `a_b`, where the registry finds it."""
