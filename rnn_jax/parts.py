"""All that a part of your own may need. docs/parts.md has an example of each kind."""

__all__ = [
    *("Baseline", "Cell", "Features", "GatedCell", "Head", "Module", "Network", "Normalizer"),
    *("Optimizer", "Point", "Reweighting", "Score", "SequenceLayer"),
    *("CellPart", "NormalizerPart", "ScorePart", "Traced", "Recurrent", "drop", "linear_scan"),
]
