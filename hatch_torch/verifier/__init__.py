"""`verify-torch`: the checks, the child process, known failures and their fixes."""

# A check whose fix holds this is one that an install can repair. No host problem does.
FIX = "verify-torch --fix"
