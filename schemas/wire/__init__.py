"""From the bytes of a record to an event: JSON, Avro and field paths."""
