"""Records in, records out: a deterministic state machine with no Kafka and no clock."""
