"""What a model decides by: patterns at the places of its last stage, and cues that cover a whole input."""
