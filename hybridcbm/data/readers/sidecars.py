"""Files that describe one picture each, such as the `IMG_1.jpg.json` of a photo library."""

from hybridcbm.data.readers.trees import Parts, Tree

# A raw file or a film of the same name is a picture in its own right, and must not go unsaid.
_NOTES = (".json", ".xmp", ".xml", ".txt", ".aae", ".yaml", ".yml", ".pp3", ".dop")


def sidecars(tree: Tree) -> set[Parts]:
    """The notes that are named after a picture in their folder."""
    stems = {(*parts[:-1], parts[-1].rpartition(".")[0]) for parts in tree.pictures}

    def is_named_after_a_picture(parts: Parts) -> bool:
        *folder, name = parts
        return name.lower().endswith(_NOTES) and any(
            (*folder, name[:at]) in stems for at, mark in enumerate(name) if mark == "."
        )

    return set(filter(is_named_after_a_picture, tree.other_files))
