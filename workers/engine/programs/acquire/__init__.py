"""The pipeline that buys features: its open cases and its model."""
