"""A SELECT as a tree of relational operators, and where its intermediate results must be stored."""
