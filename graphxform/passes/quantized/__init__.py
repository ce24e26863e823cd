"""What the passes on quantized types share."""
