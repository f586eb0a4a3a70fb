// The little that Gradio lacks. A function that takes `element` brings one gr.HTML to life.
const onScreen = element => element.checkVisibility();

// Every file under these entries of a drop, each with its path from the dropped folder down.
async function filesUnder(entries) {
  const found = [];
  for (const entry of entries) {
    if (entry.isFile) found.push([await new Promise(done => entry.file(done)), entry.fullPath]);
    const reader = entry.isDirectory && entry.createReader();
    for (let some; reader && (some = await new Promise(done => reader.readEntries(done))).length; )
      found.push(...(await filesUnder(some)));
  }
  return found;
}

// Shows a line that needs no server, such as that the server cannot be reached.
const announce = (name, text) => (text ? (document.body.dataset[name] = text) : delete document.body.dataset[name]);

function browserKey() {
  const fresh = [...crypto.getRandomValues(new Uint8Array(32))].map(n => n.toString(16).padStart(2, "0")).join("");
  try {
    return (localStorage["hybridcbm key"] ||= fresh);
  } catch { // With third-party cookies blocked, a Space's frame can keep only a partitioned cookie.
    const key = document.cookie.match(/__Host-hybridcbm=(\w+)/)?.[1] ?? fresh;
    document.cookie = `__Host-hybridcbm=${key}; Path=/; Max-Age=31536000; Secure; SameSite=None; Partitioned`;
    return key;
  }
}

window.hybridcbm = {
  start() {
    addEventListener("popstate", () => location.reload());
    // Gradio's slider says that it is released only after a drag.
    addEventListener("keyup", ({ target, key }) => {
      const moves = target.type === "range" ? /Arrow|Page|Home|End/ : /Enter/;
      if (/range|number/.test(target.type) && moves.test(key))
        target.dispatchEvent(new PointerEvent("pointerup", { bubbles: true }));
    });
    // Gradio says that the connection is lost, but not that it drops all clicks until it is back.
    new MutationObserver(([{ target }]) => /server was lost/.test(target.textContent) && this.unreachable())
      .observe(document.querySelector(".toast-wrap"), { childList: true, subtree: true });
    return [browserKey(), location.search, "started"];
  },
  showAddress(address) {
    const url = new URL(location), before = url.searchParams.get("place");
    new URLSearchParams(address).forEach((value, name) => url.searchParams.set(name, value));
    const hasMoved = before && before !== url.searchParams.get("place");
    history[hasMoved ? "pushState" : "replaceState"](null, "", url);
  },
  reached: () => announce("offline", ""),
  unreachable: () => announce("offline", "The app cannot be reached. Nothing that you do is saved until it is back."),

  buttons(element, send) {
    element.addEventListener("click", ({ target }) => {
      const button = target.closest("[data-do]");
      if (button) send({ ...button.dataset });
    });
  },
  // Scrolls to the element whenever it has become about something else.
  revealed(element, send, upload, watch) {
    let subject;
    const reveal = () => {
      const now = element.querySelector("[data-about]")?.dataset.about;
      if (now && now !== subject) element.scrollIntoView({ block: "nearest" });
      subject = now;
    };
    this.buttons(element, send), watch("value", reveal), reveal();
  },
  save: file => file && Object.assign(document.createElement("a"), { href: file.url, download: file.orig_name }).click(),
  // Takes the drops, pastes and folders of its whole place. Gradio's own uploads lose folder names.
  dropsAnywhere(element, send, upload) {
    const place = element.closest(".place");
    const take = async (finding, target) => {
      const mark = target.closest?.(".card, #sheet")?.querySelector("[data-card]");
      const where = { ...(mark ?? place.querySelector("[data-project]"))?.dataset }, files = [];
      try {
        const found = await finding, waiting = found.entries();
        await Promise.all([1, 2, 3].map(async () => {
          for (const [n, [file, name]] of waiting) {
            announce("busy", `Uploading ${n + 1} of ${found.length}`);
            files[n] = { path: (await upload(file)).path, orig_name: name };
          }
        }));
        announce("busy", ""), files.length && send({ ...where, files });
      } catch (error) {
        announce("busy", `The upload failed, so nothing was added. ${error.message}`);
      }
    };
    const named = files => [...files].map(file => [file, file.webkitRelativePath || file.name]);
    place.addEventListener("dragover", event => event.preventDefault());
    place.addEventListener("drop", event => {
      event.preventDefault(), event.stopPropagation();
      const entries = [...event.dataTransfer.items].map(item => item.webkitGetAsEntry()).filter(Boolean);
      take(entries.length ? filesUnder(entries) : named(event.dataTransfer.files), event.target);
    }, true);
    place.addEventListener("change", ({ target }) => {
      if (target.matches(".chooser input")) take(named(target.files), target), (target.value = "");
    });
    addEventListener("paste", event => {
      if (onScreen(element)) take(named(event.clipboardData.files), event.target);
    });
  },
  // A drag over the picture draws a box, and sends its edges in percent.
  boxes(element, send) {
    element.addEventListener("pointerdown", down => {
      const frame = down.target.closest(".frame");
      if (!frame) return;
      const { x, y, width, height } = frame.getBoundingClientRect(), share = n => Math.min(100, Math.max(0, Math.round(100 * n)));
      const edges = at => {
        const across = [down, at].map(e => share((e.clientX - x) / width)), along = [down, at].map(e => share((e.clientY - y) / height));
        return [Math.min(...across), Math.min(...along), Math.max(...across), Math.max(...along)];
      };
      frame.setPointerCapture(down.pointerId), down.preventDefault();
      frame.onpointermove = at => edges(at).forEach((edge, n) => frame.style.setProperty(`--edge${n}`, `${edge}%`));
      frame.onpointerup = at => ((frame.onpointermove = null), send({ box: edges(at).join(", ") }));
    });
  },
};
