"""A worker as a member of its group: which stages it runs, and whether they make progress."""
