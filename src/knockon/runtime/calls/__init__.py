"""What the agent meets: whether a call may run, and what it hears afterwards.

Read `calls.py` first. `admission.py` and `checkpoints.py` hold a call for a person. `feedback.py`
makes the replies: `timing.py` says when a finding is due, and `feedback_text.py` words it.
`stops.py` decides whether the agent may stop, and `questions.py` asks about changed tests.
`sessions.py` knows who answers for what.
"""
