"""One folder for each task: its card keys, labels, head, measures, ranker and checks. Nothing else knows them apart."""

TASKS = {
    "classification": "sorespot.tasks.classification:Classification",
    "multi-label": "sorespot.tasks.multilabel:MultiLabel",
    "verification": "sorespot.tasks.verification:Verification",
    "segmentation": "sorespot.tasks.segmentation:Segmentation",
    "detection": "sorespot.tasks.detection:Detection",
}
"""By the name that a card gives."""
