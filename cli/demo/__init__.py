"""What `thalweg demo` shows."""
