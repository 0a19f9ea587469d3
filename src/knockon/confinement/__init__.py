"""Keeps the project's code from harming anything outside its copy.

Read `permits` first, for what a process may do, and then `confinement`, which chooses a level and
encloses processes. `bubblewrap`, `landlock` and `seatbelt` each carry out one level.
"""
