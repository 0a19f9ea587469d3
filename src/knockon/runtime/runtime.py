"""The core's parts as one value. `daemon/build.py` makes them."""

from dataclasses import dataclass

from knockon.codemap.codemap import CodeMap
from knockon.project.project import Project
from knockon.runtime.calls.admission import Approvals
from knockon.runtime.calls.checkpoints import Checkpoints
from knockon.runtime.calls.feedback import FeedbackSender
from knockon.runtime.calls.predictor import Predictor
from knockon.runtime.calls.reviewer import Reviewer
from knockon.runtime.calls.sessions import Sessions
from knockon.runtime.checking.findings import Findings
from knockon.runtime.checking.reports import Reports
from knockon.runtime.checking.scheduler import Scheduler
from knockon.runtime.recording.actions import Actions
from knockon.runtime.recording.authorship import AuthorshipRecorder
from knockon.runtime.recording.recorder import Recorder
from knockon.runtime.recording.refresher import Refresher
from knockon.runtime.state import State
from knockon.runtime.undo.undoer import Undoer


@dataclass(frozen=True, slots=True, kw_only=True)
class Runtime:
    """What records, checks and answers the tool calls in one workspace. Immutable."""

    state: State
    project: Project
    codemap: CodeMap

    recorder: Recorder
    actions: Actions
    refresher: Refresher
    authorship: AuthorshipRecorder
    undoer: Undoer

    scheduler: Scheduler
    findings: Findings
    reports: Reports

    sessions: Sessions
    predictor: Predictor
    reviewer: Reviewer
    checkpoints: Checkpoints
    approvals: Approvals
    feedback: FeedbackSender
