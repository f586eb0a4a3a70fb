"""Every command's flags. These files import little, so that `--help` is quick."""
