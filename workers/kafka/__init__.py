"""The Faust app: sequencer and learner agents, the journal, snapshots and topics."""
