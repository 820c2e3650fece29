"""`review`: asking a person what is in photos, and what visual concepts are."""
