"""What parses, compiles or renders a template. Even compiling one runs its code, so only the child imports this."""
