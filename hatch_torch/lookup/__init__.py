"""Questions that install nothing: which builds run on a GPU, what a binary holds, LibTorch."""
