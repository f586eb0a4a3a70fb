"""The app's requests, with no browser and no HTTP."""

import shutil
import time
from uuid import uuid4

from hybridcbm.ui.library import Library
from hybridcbm.ui.page import respond
from hybridcbm.ui.quota import Quota
from hybridcbm.ui.server import Server
from hybridcbm.ui.visit import Form


def server_for(model, folder, **limits):
    quota = Quota(**limits)
    server = Server(Library([str(model)], None, quota), folder, quota)
    server.warm_up()
    return server


class Visitor:
    def __init__(self, server, key="0" * 64):
        self.server, self.key, self.view = server, key, {}

    @property
    def workspace(self):
        return self.server.workspaces.of(self.key)

    def do(self, action, file=None, **form):
        """Returns the errors on the page, once any job has ended."""
        if file:
            (folder := self.workspace.folder / "incoming" / "lot").mkdir(parents=True)
            shutil.copy(file, folder)
        asked = Form(action=action, form={"batch": "lot"} | form, view=self.view, id=uuid4().hex)
        answer = respond(self.server, self.key, asked)
        self.view, self.html = answer["view"], answer["html"]
        workspace = self.server.workspaces.of(self.key, to_write=False)
        while workspace.jobs:
            time.sleep(0.02)
        with workspace.db.lock:
            return [
                each["text"] for each in workspace.notices().values() if each["kind"] == "error"
            ]
