"""The agent that runs the journal through the engines, and keeps their snapshots."""
