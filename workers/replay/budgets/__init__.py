"""What a budget pipeline earned in a recording, would have earned, or would earn on simulated arms."""
