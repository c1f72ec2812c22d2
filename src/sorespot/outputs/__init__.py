"""What each command tells and writes: its report, and the files of its run folder."""
