"""One folder for each medium: its decoding, changes, measured properties, backdoor searches and previews."""

MEDIA = {"image": "sorespot.media.image:Images", "audio": "sorespot.media.audio:Audio"}
"""By the name of its table in a card."""
