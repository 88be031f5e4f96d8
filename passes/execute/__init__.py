"""Running the IR: in NumPy, or loaded into TensorFlow."""
