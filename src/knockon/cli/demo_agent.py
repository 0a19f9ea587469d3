"""The demo's agent. Its edits are scripted; what it hears, and so what it undoes, is not."""

import re
import subprocess
import sys
from pathlib import Path

import knockon
from knockon.cli.terminal import say
from knockon.client.library import Action, Sidecar


def _edit(sidecar: Sidecar, intent: str, path: str, old: str, new: str, wait_s: float = 20) -> None:
    with sidecar.action("edit", intent=intent, input=path, paths=[path], wait_s=wait_s) as action:
        Path(path).write_text(Path(path).read_text().replace(old, new))
    _show(action, intent)


def _read(sidecar: Sidecar, intent: str, path: str) -> str:
    with sidecar.action("read", intent=intent, input=path) as action:
        Path(path).read_text()
    _show(action, intent)
    return action.feedback


def _show(action: Action, intent: str) -> None:
    say(("\nagent ", "bold magenta"), (f"{action.id} ", "bold yellow"), intent)
    if action.feedback:
        say((action.feedback, "red"))


def _command(*arguments: str) -> None:
    say(("\nagent ", "bold magenta"), (f"$ knockon {' '.join(arguments)}", "cyan"))
    subprocess.run([sys.executable, "-m", "knockon", *arguments], check=True)


def main() -> None:
    with knockon.connect() as sidecar:
        _edit(sidecar, "Rename total() to gross()", "shop/cart.py", "total", "gross")
        _edit(sidecar, "Follow the rename", "shop/receipt.py", "total", "gross")
        _edit(sidecar, "Simplify the tax formula", "shop/prices.py", " + 50)", ")", wait_s=0)
        _command("wait")
        heard = _read(sidecar, "Look at the receipt", "shop/receipt.py")
        advice = re.search(r"undo (a\d+)`.* why (f\d+)`", heard)
        if advice is None:
            sys.exit("The agent heard of no broken test. `knockon doctor` may say why.")
        discount = "// 100\n\n\ndef half_price(cents: int) -> int:\n    return cents // 2\n"
        _edit(sidecar, "Add a discount", "shop/prices.py", "// 100\n", discount)
        _command("wait")
        _command("why", advice[2])
        _command("undo", advice[1])
        say("\nshop/prices.py has its rounding back, and keeps the later discount:\n")
        say((Path("shop/prices.py").read_text().rstrip(), "dim"))


if __name__ == "__main__":
    main()
