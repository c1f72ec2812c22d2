"""The commands, as they are for a detector. Each takes the options of the public function that it supports."""
