"""Starts child processes, and sees that none outlives its deadline, its caller or the daemon.

Read `runner` first. `orphans` clears up after a killed daemon, `tether` does a pid namespace's job
where there is none. `liveness` tells whether a client still runs, for the daemon's `lifetime`.
"""
