"""A browser tab that notes whatever a page should never do."""

from urllib.parse import urlsplit


class Tab:
    """`tolerate` are parts of the console's errors that the test brings about on purpose."""

    def __init__(self, browser, url, tolerate, options):
        self._context = browser.new_context(
            **{"viewport": {"width": 1400, "height": 800}, "locale": "en-US", **options}
        )
        self._host, self._tolerate, self._faults = urlsplit(url).netloc, tolerate, []
        self.page = page = self._context.new_page()
        page.set_default_timeout(60_000)
        page.on("console", self._on_console)
        page.on("request", self._on_request)
        page.on("pageerror", lambda error: self._faults.append(error.stack))
        page.on("dialog", lambda dialog: self._faults.append(f"alert: {dialog.message}"))
        page.goto(url)

    def close(self):
        self._context.close()
        return self._faults

    def _on_console(self, message):
        if message.type in ("error", "warning") and not any(
            part in message.text for part in self._tolerate
        ):
            self._faults.append(message.text)

    def _on_request(self, request):
        parts = urlsplit(request.url)
        if parts.netloc != self._host or "token" in parts.query:
            self._faults.append(f"request: {request.url}")


def address(project, place="", role="operator"):
    """The page's address at `place`, such as `timeline?open=a1`, with a token."""
    listener = project.connection.post("/v1/listener")
    joint = "&" if "?" in place else "?"
    return f"{listener['url']}/#/{place}{joint}token={listener['tokens'][role]}"
