"""What a model says: its options and its Jinja. Opens no connection."""
