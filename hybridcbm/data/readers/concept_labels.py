"""A table that says which concepts each picture shows."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ConceptLabels:
    source: str


def read_concept_labels(path, listing):
    raise NotImplementedError
