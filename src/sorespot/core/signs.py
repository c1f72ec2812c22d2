"""Text that every file can hold."""

_CONTROL_PICTURES = 0x2400
_SIGNS = {code: _CONTROL_PICTURES + code for code in range(32) if chr(code) not in "\t\n\r"}
_SIGNS |= dict.fromkeys([*range(0xD800, 0xE000), 0xFFFE, 0xFFFF], 0xFFFD)


def visible(text: str) -> str:
    """With Unicode's sign for each control character, such as ␇, and with � for what is no character at all."""
    return text.translate(_SIGNS)
