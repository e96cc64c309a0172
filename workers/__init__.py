"""The engine and the Kafka workers that run it. Nothing here is public."""
