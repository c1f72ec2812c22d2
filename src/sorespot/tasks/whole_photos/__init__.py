"""What detection and segmentation share: their models answer for places in a photo, so they see it whole."""
