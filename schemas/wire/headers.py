"""The headers of an input record. Only those that a pipeline reads are carried, and put in its journal."""

Headers = dict[str, bytes]  # Of a name that a record repeats, the last value counts.

VALUE_SCHEMA_ID, KEY_SCHEMA_ID = "__value_schema_id", "__key_schema_id"
