"""Find a checkpoint's files, name exactly which they are, and check them."""
