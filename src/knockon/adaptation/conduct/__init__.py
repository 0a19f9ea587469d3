"""How a session is going, whatever plan is loaded: loops, trends, and what to undo at a stop."""

from knockon.adaptation.conduct.deciding import decide_for

__all__ = ["decide_for"]
