"""The policy "plan": it weighs errors against prices, with a model that allows for correlation."""
