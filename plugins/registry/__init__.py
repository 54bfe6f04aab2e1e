"""Finding plugins, and collecting and ordering what they give through the hooks."""
