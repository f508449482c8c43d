"""What a caller may see: the policy, the masks that follow from it, and the `view` that tools ask."""
