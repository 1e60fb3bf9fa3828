"""The frozen values that flow from a request to a verdict, and are stored."""
