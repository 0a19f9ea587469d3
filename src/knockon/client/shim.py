"""What an installed hook runs: `python -I -S shim.py HOST WORKSPACE STATE`."""

import os
import sys

if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    from knockon.client.hook import answer, read_payload

    answer(sys.argv[1], sys.argv[2], sys.argv[3], read_payload())
