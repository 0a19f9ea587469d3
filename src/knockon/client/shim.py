"""What an installed hook runs: `python -I -S shim.py HOST WORKSPACE STATE [HOLD_LIMIT_S [RUN]]`."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    from knockon.client.hook import TOOL_LIMIT_S, answer, read_payload

    host, workspace, state, *rest = sys.argv[1:]
    hold_limit_s = float(rest[0]) if rest else TOOL_LIMIT_S
    answer(host, workspace, state, read_payload(), hold_limit_s, "".join(rest[1:2]))
