"""Works out which action caused a finding.

`estimate.py` makes a first guess from what `evidence.py` gathers. Replay then proves it: read
`verdict.py` first. It has `search.py` choose the experiments that `experiments.py` runs.
`provenance.py` first takes out of the history what only went away and came back.
`narrowing.py` then finds the guilty hunks of a proved action.
`moved_lines.py` keeps an automatic undo from removing what that action only moved.
`command.py` is the simpler proof for a plan's checks.
"""
