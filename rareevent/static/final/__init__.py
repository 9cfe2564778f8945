"""The final stage: choosing a frozen sampler, drawing from it, and judging the estimate."""
