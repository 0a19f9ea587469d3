"""Takes a task through research, a plan, sandboxed execution and independent verification."""
