"""From the control flow of TensorFlow 1 to While, If and TensorLists."""
