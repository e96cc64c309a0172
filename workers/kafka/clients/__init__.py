"""The clients of Kafka and of the Schema Registry, with their security settings."""
