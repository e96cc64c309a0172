"""What a worker shows to its operators."""
