"""The errors that users see. Each message names the subject, the cause and the next step."""


class KnockonError(Exception):
    """Something that the user can put right; shown without a traceback."""


class NotFoundError(KnockonError):
    """No record has the id that was asked for."""


class UnavailableError(KnockonError):
    """The daemon or its store cannot answer just now. The request may be repeated."""


class Denied(KnockonError):
    """Knockon refused an action before it ran."""
