"""The policy for campaigns: ω intervals with context, late rewards, scarce requests and arms that change."""
