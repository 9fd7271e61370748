"""Loading and rendering a model's Jinja."""
