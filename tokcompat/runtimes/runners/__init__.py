"""The code that runs in children: one module a program, which imports only that program and the standard library."""
