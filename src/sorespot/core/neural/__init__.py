"""What neurons do when an input moves: functions from tensors to tensors."""
