"""Observers for TypeScript and JavaScript, which run the project's own tsc, vitest or jest.

Read `base` first, then `tsc` or `tests`. They run and read their tools through `commands`.
"""
