"""Files as people save them, and as other processes read them."""
