"""What depends on the backend, and every use of the internals of Keras and TensorFlow."""
