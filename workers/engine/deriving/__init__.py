"""The feature stage: derives features from an event, its time and the earlier events, before encoding."""
