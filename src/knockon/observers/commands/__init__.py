"""Observers for any language: they run a program and read its report.

Read `observer` first. `running` runs the command in a `ProjectCopy`, `results` judges its output,
and `junit`, `sarif` and `formats` read each kind of report into the types of `model`.
`benchmarks` compares two trees.
"""
