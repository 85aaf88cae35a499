"""The graph: its nodes, inference of their shapes, and analysis and editing that need no front end."""
