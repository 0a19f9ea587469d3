"""What clients launch: `python -m knockon.daemon OPTIONS_AS_JSON`."""

import json
import sys
from pathlib import Path

from knockon.daemon.serve import serve
from knockon.errors import KnockonError

if __name__ == "__main__":
    options = json.loads(sys.argv[1])
    try:
        serve(Path(options.pop("workspace")), Path(options.pop("folder")), **options)
    except KnockonError as error:
        sys.exit(str(error))
