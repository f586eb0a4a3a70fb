"""Random uses of the page's own controls, with no browser, by a calm user and a hurried one."""

import json
import random
import secrets
import time
from html.parser import HTMLParser

import pytest
from helpers import COLOURS, save_textured
from visitor import server_for

from hybridcbm.ui.page import Message, Page
from hybridcbm.ui.parts import ACTIONS

pytestmark = pytest.mark.slow
# How much likelier than others each is to be chosen. Those left out change no project, or are slow.
LIKELIHOOD = {"add_pictures": 6, "move_pictures": 5, "undo": 3, "redo": 3, "bring_back": 3}
LIKELIHOOD |= dict.fromkeys(
    "new_project delete_project erase_project open_project rename_project restore add_class "
    "rename_class remove_class merge_class add_label remove_label remove_pictures set_phrases "
    "set_option delete_concepts rename_concept set_ratio ask forget".split(),
    1,
)


class Controls(HTMLParser):
    """The attributes of the `usable` controls in some HTML, and the values of its `ticks`."""

    def __init__(self, html):
        super().__init__()
        self.usable, self.ticks, self.options, self.facts = [], [], {}, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        own = dict(attributes)
        if "data-do" in own and "disabled" not in own:
            self.usable.append(own)
        if own.get("data-name", "").startswith("tick "):
            self.ticks.append(own["value"])
        if tag == "select":
            self._options = self.options[own["data-name"]] = []
        if tag == "option":
            self._options.append(own["value"])
        if "data-facts" in own:
            self.facts = json.loads(own["data-facts"])


class Tab:
    """It talks to the page as page.js does."""

    def __init__(self, page, key):
        self.page, self.key, self.address = page, key, {}
        self.reload()

    @property
    def workspace(self):
        return self.page.server.workspaces.of(self.key)

    def reload(self):
        self.id, self.count = secrets.token_hex(8), 0
        self.draw()

    def draw(self):
        while self.workspace.jobs:
            time.sleep(0.01)
        drawing = self.page.draw(Message(key=self.key, tab=self.id, address=self.address))
        self.html = "".join(part for part in drawing.values() if isinstance(part, str))
        self.controls = Controls(self.html)
        self.address = self.controls.facts["address"]

    def send(self, do, arguments="[]", values=(), times=1):
        state, project = self.controls.facts["state"], self.address["project"]
        act = {
            "do": do,
            "arguments": arguments,
            "values": values,
            "state": state,
            "project": project,
        }
        for _ in range(times):
            self.count += 1
            self.page.hear(Message(key=self.key, tab=self.id, number=self.count, act=act))
        self.draw()

    def use(self, do, times=1):
        (control,) = (own for own in self.controls.usable if own["data-do"] == do)
        self.send(do, control["data-arguments"], times=times)

    def act_at_random(self, rng, photos, times):
        self.send("move", values=[rng.choice(["pictures"] * 4 + ["explain", "concepts"])])
        self.send("choose", values=[["projects", "options"], True])
        for name in ("class", "concept", "step", "erases"):
            self.send("choose", values=[[name], None])
            offered = [
                own["data-arguments"]
                for own in self.controls.usable
                if own["data-arguments"].startswith(f'[["{name}"]')
            ]
            if offered and (rng.random() < 0.5 or name != "class"):
                self.send("choose", rng.choice(offered))
        by_action = {}
        for own in self.controls.usable:
            by_action.setdefault(own["data-do"], []).append(own)
        by_action |= {"set_ratio": [{}]} if "ask" in by_action else {}
        names = [name for name in LIKELIHOOD if name in by_action]
        (do,) = rng.choices(names, [LIKELIHOOD[name] for name in names])
        control = rng.choice(by_action[do])
        values = [self._value(rng, name) for name in json.loads(control.get("data-fields", "[]"))]
        if do in ("add_pictures", "ask"):
            values = [[(str(file), file.name) for file in rng.sample(photos, 3)]]
        values = [rng.choice([0, 0.5, 1])] if do == "set_ratio" else values
        self.send(do, control.get("data-arguments", "[]"), values, times)
        return do

    def _value(self, rng, field):
        if field == "ticks":
            return self.controls.ticks[: rng.randint(1, 3)]
        if field in ("balanced", "learns_from_suggestions"):
            return rng.random() < 0.5
        words = ["rose", "daisy", "tulip", "iris", ""]
        offered = self.controls.options.get(field, words)
        return rng.choice(offered)

    def work(self):
        """All that the workspace holds, but for the ids that are made at random."""
        projects, found = self.workspace.projects, []
        for key, name in projects.names().items():
            step = projects.get(key).step
            cards = step.cards and [(c.name, c.pictures, c.phrases) for c in step.cards.classes]
            texts = step.model and self.workspace.shelf.load(step.model).bank.texts
            titles = [(row["title"], row["parent"]) for row in projects.history(key)]
            found.append((name, step.id, titles, cards, step.cards and step.cards.unsorted, texts))
        files = projects.db.rows("SELECT id, project, asked_in, file FROM pictures")
        return found, projects.names(deleted=True), list(map(tuple, files))


@pytest.fixture(scope="module")
def page(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("workspace")
    server = server_for(trained, folder, is_public=True, workspace_bytes=10**9)
    server.library.names = {server.library.first_key: "first"}
    return Page(server)


@pytest.fixture
def uploaded(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))
    files = sorted(save_textured(tmp_path / "photos", COLOURS, 4).rglob("*.png"))
    return [file.rename(tmp_path / f"{n}.png") for n, file in enumerate(files)]


@pytest.mark.parametrize("seed", range(3))
def test_double_clicks_reloads_and_undo_leave_the_work_of_single_clicks(page, uploaded, seed):
    calm, hurried = (Tab(page, f"{2 * seed + number:064}") for number in (0, 1))
    hurry, done = random.Random(seed), set()
    for turn in range(30):
        done.add(calm.act_at_random(random.Random(f"{seed} {turn}"), uploaded, 1))
        hurried.act_at_random(random.Random(f"{seed} {turn}"), uploaded, hurry.choice([1, 2, 3]))
        if hurry.random() < 0.3 and "Undo brings it back" not in hurried.html:
            hurried.reload()
        usable = {own["data-do"] for own in hurried.controls.usable}
        if hurry.random() < 0.3 and "undo" in usable and "redo" not in usable:
            hurried.use("undo", 2)
            hurried.use("redo", 2)
        assert hurried.work() == calm.work()
        assert "fault in the app" not in calm.html + hurried.html
    assert len(done) > 7 and calm.work()[2]


def test_nonsense_gets_a_message_or_is_ignored(page):
    tab = Tab(page, "f" * 64)
    slow = {"train", "propose", "sweep", "refit", "run_audit", "open_source", "suggest_classes"}
    for do in sorted(ACTIONS.keys() - slow):
        if not do.startswith("download"):
            for values in ([""], ["-1", "x" * 300], [None, 1e99], [[7]], ["class-1", [7]]):
                tab.send(do, values=values)
                assert "fault in the app" not in tab.html, (do, values)
