from dataclasses import replace

from knockon.gate.gate import rule_on
from knockon.gate.ruling import GateContext
from knockon.schemas.calls import Proposal
from knockon.schemas.settings.root import GateRule
from knockon.schemas.tree import Unprotected


class Site:
    """A workspace, a home and a state folder, all inside a scratch folder."""

    def __init__(self, folder):
        self.workspace, self.home, self.state = (folder / n for n in ("project", "home", "state"))
        for each in (self.workspace, self.home, self.state):
            each.mkdir()
        self.context = GateContext(
            workspace=str(self.workspace),
            home=str(self.home),
            state_home=str(self.state),
            scratch=("/tmp", str(folder)),
        )

    def write(self, path, text=""):
        (self.workspace / path).parent.mkdir(parents=True, exist_ok=True)
        (self.workspace / path).write_text(text)

    def leave_out(self, path, reason="larger than 64 MB"):
        self.context = replace(self.context, unprotected=[Unprotected(path=path, reason=reason)])

    def add_rule(self, decision, **fields):
        rule = GateRule(decision=decision, **fields)
        self.context = replace(self.context, rules=(*self.context.rules, rule))

    def ruling(self, command):
        return rule_on(Proposal(tool="Bash", command=command), self.context)

    def call(self, tool, **arguments):
        return rule_on(Proposal(tool=tool, arguments=arguments), self.context)

    def decisions(self, *commands):
        """One decision if all agree, else each command's, to show which differs."""
        each = {command: self.ruling(command).decision for command in commands}
        return set(each.values()) if len(set(each.values())) == 1 else each
