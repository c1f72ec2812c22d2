"""What the features share. Nothing here knows of any command."""
