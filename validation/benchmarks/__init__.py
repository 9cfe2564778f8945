"""Speed and efficiency, beside the peers."""
