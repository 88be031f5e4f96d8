"""One family of ops a file; each is found by being here."""
