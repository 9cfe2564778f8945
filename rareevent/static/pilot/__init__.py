"""What is learned before the final sample: ``stages`` of searches and rounds, and an audit."""
