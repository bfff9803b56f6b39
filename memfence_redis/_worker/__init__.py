"""A worker's parts: finding steps, limits, one attempt, and landing or suspending it."""
