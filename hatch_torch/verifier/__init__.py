"""`verify-torch`: checking an environment, and changing nothing."""
