"""The other side of each comparison. What CNTK imports must stay valid Python 3.6."""
