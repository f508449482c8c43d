"""What a caller may see: the policy, and the masks that follow from it."""
