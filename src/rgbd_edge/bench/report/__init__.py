"""What the bench found: one schema, the limits that it is held to, and its table, page and charts."""
