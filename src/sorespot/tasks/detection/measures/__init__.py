"""From labelled boxes and found ones to matches, average precision, kinds of error and slices."""
