"""Files that describe one picture each, such as the `IMG_1.jpg.json` of a photo library."""

from hybridcbm.data.readers.trees import Parts, Tree


def sidecars(tree: Tree) -> set[Parts]:
    """The files that are named after a picture in their folder."""
    stems = {(*parts[:-1], parts[-1].rpartition(".")[0]) for parts in tree.pictures}

    def is_named_after_a_picture(parts: Parts) -> bool:
        *folder, name = parts
        return any((*folder, name[:at]) in stems for at, mark in enumerate(name) if mark == ".")

    return set(filter(is_named_after_a_picture, tree.other_files))
