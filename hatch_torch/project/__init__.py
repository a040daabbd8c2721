"""What a project asks for, and what its checkout remembers."""
