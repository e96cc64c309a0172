"""What every kind of pipeline shares: the journal's frames, inputs and outputs."""
