"""The tools that graphpass is measured against. Each needs packages of its own; see README.md above."""
