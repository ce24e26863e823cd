"""Looking at models without changing them: inspect, check, diff and draw."""
