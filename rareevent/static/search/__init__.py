"""Ways to find the event. What they find trains the proposal, and never enters the estimate."""
