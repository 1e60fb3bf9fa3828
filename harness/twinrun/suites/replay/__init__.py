"""Both arms compute each module on the same inputs, which tells rounding from a fault."""
