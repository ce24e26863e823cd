"""The translations that only TensorFlow Lite has, or that replace a shared one."""
