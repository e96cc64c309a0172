"""State of many keys in shared arrays, so that one kernel call serves a whole frame."""
