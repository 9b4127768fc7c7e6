"""Users' text, made safe to show."""

import json


def printable(text: str) -> str:
    """It must not steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def setting_text(value: object) -> str:
    return printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
