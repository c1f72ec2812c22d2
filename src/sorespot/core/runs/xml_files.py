"""Writing XML that every parser can read, whatever is in a name or a message."""

from xml.etree import ElementTree

from sorespot.core.signs import visible


def xml_bytes(root: ElementTree.Element, declaration: bool = False) -> bytes:
    """Indented, in UTF-8. XML has no way to hold a control character, so each is written as its `visible` sign."""
    ElementTree.indent(root)
    heading = "<?xml version='1.0' encoding='utf-8'?>\n" if declaration else ""
    return visible(heading + ElementTree.tostring(root, "unicode")).encode()
