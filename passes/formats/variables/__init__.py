"""Variables to constants and back, through calls and control flow."""
