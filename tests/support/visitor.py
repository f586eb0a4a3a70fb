"""The app's actions, with no browser and no HTTP."""

import time
from pathlib import Path

from hybridcbm import HybridCBMError
from hybridcbm.ui.library import Library
from hybridcbm.ui.places import header, uploads
from hybridcbm.ui.quota import Quota
from hybridcbm.ui.server import Server
from hybridcbm.ui.visit import View, Visit


def server_for(model, folder, read_only=False, **limits):
    quota = Quota(**limits)
    server = Server(Library([str(model)], None, quota), folder, quota, read_only=read_only)
    server.warm_up()
    return server


class Visitor:
    """One browser tab. Its actions are the functions of `hybridcbm.ui.places`."""

    def __init__(self, server, key="0" * 64):
        self.server, self.key, self.view = server, key, View()

    @property
    def visit(self):
        return Visit(self.server, self.key, self.view)

    @property
    def model(self):
        return self.visit.model

    def do(self, action, *arguments, **named):
        """Returns the errors on the page, once any job has ended."""
        try:
            action(self.visit, *arguments, **named)
        except HybridCBMError as error:
            return [error.message]
        while self.visit.workspace.jobs:
            time.sleep(0.02)
        notices = self.visit.workspace.notices(self.visit.project)
        return [each.lines[0] for each in notices if each.is_error]

    def add(self, *paths, card=None):
        """Upload files and folders to Pictures."""
        files = [
            (file, file.relative_to(path.parent).as_posix())
            for path in map(Path, paths)
            for file in ([path] if path.is_file() else sorted(path.rglob("*.*")))
        ]
        return self.do(uploads.add_pictures, card, files)

    def undo(self):
        return self.do(header.undo, self.visit.project.step.id)
