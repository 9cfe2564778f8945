"""What else a run tells: the event's modes, and how it depends on the inputs and their laws."""
