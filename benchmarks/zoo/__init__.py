"""Real Keras exports made from seeds, with TensorFlow's outputs for them.

Only `networks`, `legacy_networks`, `calibrate` and `export` need Keras; the rest runs on NumPy alone.
"""
