"""What the passes that edit weights share."""
