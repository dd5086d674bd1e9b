"""The strict rules, one module a topic. Each is a function from a `Case` to drafts."""
