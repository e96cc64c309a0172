"""The configuration: its sections, their rules, and the file that holds them."""
