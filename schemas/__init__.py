"""Events and configuration."""
