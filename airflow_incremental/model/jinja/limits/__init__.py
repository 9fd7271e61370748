"""Limits on what a template may do, so that Jinja that loops or grows without end is refused."""
