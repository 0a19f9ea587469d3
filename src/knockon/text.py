"""Sizes as people read them."""


def in_words(size_bytes: float) -> str:
    if size_bytes < 2**20:
        return f"{size_bytes / 2**10:,.0f} KB"
    unit, name = (2**30, "GB") if size_bytes >= 2**30 else (2**20, "MB")
    return f"{size_bytes / unit:,.1f} {name}"
