"""Choose a build by what the index has and what other packages need. Start at `resolver`."""
