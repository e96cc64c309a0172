"""What one value means, whether it comes from a file, an event or a Python object."""
