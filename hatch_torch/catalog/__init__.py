"""Facts about builds, cards and packages, and the rules for what runs where."""
