// The little that Gradio lacks. page.py says how a tab and the server talk.
const randomKey = () => [...crypto.getRandomValues(new Uint8Array(32))].map(n => n.toString(16).padStart(2, "0")).join("");
function browserKey() {
  try {
    return (localStorage["hybridcbm key"] ||= randomKey());
  } catch { // With third-party cookies blocked, a Space's frame can keep only a partitioned cookie.
    const key = document.cookie.match(/__Host-hybridcbm=(\w+)/)?.[1] ?? randomKey();
    document.cookie = `__Host-hybridcbm=${key}; Path=/; Max-Age=31536000; Secure; SameSite=None; Partitioned`;
    return key;
  }
}
const key = browserKey(), tab = randomKey(), all = selector => [...document.querySelectorAll(selector)];
// `facts` are of the last drawing. A field keeps its `unheard` value until a drawing has seen it.
const unheard = new Map(), latest = new Map();
let gradio, facts, outbox = [], count = 0, isSending = false;
const identity = () => ({ key, tab, address: Object.fromEntries(new URLSearchParams(location.search)) });
const isNew = (name, value) => latest.get(name) !== value && latest.set(name, value);
// Shows a line that needs no server, such as that the server cannot be reached.
const announce = (name, text) => (text ? (document.body.dataset[name] = text) : delete document.body.dataset[name]);

// With nothing in the outbox, this is a poll. Of what cannot be sent, only typing is tried again.
async function flush() {
  if (isSending) return;
  isSending = true;
  const message = outbox.shift() ?? { number: count }, state = await gradio.server.hear({ ...identity(), ...message });
  isSending = false;
  announce("offline", state ? "" : "The app cannot be reached. Nothing that you do is saved until it is back.");
  if (!state) return void (outbox = [message, ...outbox].filter(({ act }) => act?.do === "draft"));
  if (state !== facts?.state) gradio.draw();
  if (outbox.length) flush();
}
function send(control, values = [], project = facts?.address.project) {
  if (!facts) return;
  const act = { do: control.do, arguments: control.arguments ?? "[]", fields: JSON.parse(control.fields ?? "[]"), values };
  const before = outbox.at(-1)?.act;
  if (act.do === "draft" && before?.do === "draft" && before.arguments === act.arguments) outbox.pop();
  outbox.push({ number: ++count, act: { ...act, project, state: facts.state } }), flush();
}

const contentOf = field => (field.type === "checkbox" ? field.checked : field.value);
function keep(field, value) {
  send({ do: field.dataset.keeps, arguments: JSON.stringify([[field.dataset.name]]) }, [value]);
  unheard.set(field.dataset.name, [count, value]);
}
const fieldCalled = name => all("[data-name]").find(field => field.dataset.name === name && (field.type !== "radio" || field.checked));
function valueOf(name, field = fieldCalled(name)) {
  if (name === "ticks") return all("#sheet .tick :checked").map(tick => tick.value);
  return field?.type === "number" && field.value ? Number(field.value) : field ? contentOf(field) : "";
}
function use(control) {
  const { name, saved, fields } = control.dataset, values = JSON.parse(fields).map(name => valueOf(name));
  if (saved !== undefined && control.tagName === "INPUT") keep(control, null); // A refused name leaves the screen.
  send(control.dataset, values);
  if (name) unheard.set(name, [count, contentOf(control)]);
}
const save = field => field.dataset?.saved !== undefined && field.value !== field.dataset.saved && use(field);

// After a drawing. Gradio changes attributes, and what a field shows is a property.
function settle() {
  if (!(facts = JSON.parse(document.querySelector("[data-facts]")?.dataset.facts ?? "null"))) return;
  for (const field of all("[data-name]")) {
    const [number, typed] = unheard.get(field.dataset.name) ?? [];
    const value = number > facts.heard ? typed : JSON.parse(field.dataset.value);
    if (/checkbox|radio/.test(field.type)) field.checked = value === true || value === field.value;
    else if (field.value !== String(value)) field.value = value;
    if (isNew(field.dataset.name, true) && !number) save(field); // It was typed before a reload.
  }
  for (const panel of all(".html-container")) {
    const subject = panel.querySelector("[data-about]"), about = subject?.dataset.about;
    if (isNew(panel, about) && about) subject.scrollIntoView({ block: "nearest" });
  }
  for (const form of all("form[data-due]")) if (isNew("download", form.dataset.due)) form.requestSubmit();
  if (isNew("jobs", [facts.address.project, facts.jobs].join()) && facts.jobs.length) gradio.follow();
  const url = new URL(location), place = url.searchParams.get("place");
  Object.entries(facts.address).forEach(([name, value]) => url.searchParams.set(name, value));
  if (url.href !== location.href) history[place && place !== facts.address.place ? "pushState" : "replaceState"](null, "", url);
}

// Every file under these entries of a drop, each with its path from the dropped folder down.
async function filesUnder(entries, found = []) {
  for (const entry of entries) {
    if (entry.isFile) found.push([await new Promise(done => entry.file(done)), entry.fullPath]);
    const reader = entry.isDirectory && entry.createReader();
    for (let some; reader && (some = await new Promise(done => reader.readEntries(done))).length; ) await filesUnder(some, found);
  }
  return found;
}
const named = files => [...files].map(file => [file, file.webkitRelativePath || file.name]);
const dropZone = target => target.closest?.("[data-drop]") ?? all("[data-drop=anywhere]").find(zone => zone.checkVisibility());
// Gradio's own uploads lose folder names. These go to the card and the project where they began.
async function uploadTo(zone, finding) {
  const control = { ...zone?.dataset }, project = facts?.address.project, files = [];
  try {
    const found = zone ? await finding : [], waiting = found.entries();
    await Promise.all([1, 2, 3].map(async () => {
      for (const [n, [file, name]] of waiting) {
        announce("busy", `Uploading ${n + 1} of ${found.length}`);
        files[n] = [(await gradio.upload(file)).path, name];
      }
    }));
    announce("busy", ""), files.length && send(control, [files], project);
  } catch (error) {
    announce("busy", `The upload failed, so nothing was added. ${error.message}`);
  }
}

// A drag over a picture draws a box, and types its edges in percent into the frame's field.
function drawBox(frame, down) {
  const { x, y, width, height } = frame.getBoundingClientRect(), field = fieldCalled(frame.dataset.box);
  const share = n => Number(Math.min(100, Math.max(0, 100 * n)).toFixed(frame.dataset.digits));
  const edges = at => [Math.min, Math.max].flatMap(end => [share((end(down.clientX, at.clientX) - x) / width), share((end(down.clientY, at.clientY) - y) / height)]);
  frame.setPointerCapture(down.pointerId), down.preventDefault();
  frame.onpointermove = at => edges(at).forEach((edge, n) => frame.style.setProperty(`--edge${n}`, `${edge}%`));
  frame.onpointerup = at => ((frame.onpointermove = frame.onpointerup = null), keep(field, edges(at).join(", ")));
}

const on = (type, listener) => addEventListener(type, listener, true);
on("click", event => { // The second click of a double one would land on whatever has come up since the first.
  const control = event.target.closest("button, summary, label");
  if (control && event.detail > 1) event.preventDefault();
  else if (control?.dataset.do) use(control);
});
on("input", ({ target }) => (target.dataset.keeps ? keep(target, contentOf(target)) : target.dataset.do && use(target)));
on("change", ({ target }) => target.matches(".chooser input") && (uploadTo(dropZone(target), named(target.files)), (target.value = "")));
on("keydown", event => event.key === "Enter" && !event.isComposing && (event.repeat ? event.preventDefault() : event.target.matches("input[data-keeps][data-do]") && use(event.target))); // A held key is one press.
on("keyup", ({ target, key }) => { // Gradio's slider says that it is released only after a drag.
  const moves = target.type === "range" ? /Arrow|Page|Home|End/ : /Enter/;
  if (target.closest("#ratio, #score") && moves.test(key)) target.dispatchEvent(new PointerEvent("pointerup", { bubbles: true }));
});
on("focusout", ({ target }) => save(target));
on("pointerdown", event => event.target.closest("[data-box]") && drawBox(event.target.closest("[data-box]"), event));
on("dragover", event => event.preventDefault());
on("drop", event => {
  event.preventDefault(), event.stopPropagation();
  const entries = [...event.dataTransfer.items].map(item => item.webkitGetAsEntry()).filter(Boolean);
  uploadTo(dropZone(event.target), entries.length ? filesUnder(entries) : named(event.dataTransfer.files));
});
on("paste", event => uploadTo(dropZone(event.target), named(event.clipboardData.files)));
on("beforeunload", event => document.body.dataset.busy?.startsWith("Uploading") && event.preventDefault());
on("popstate", () => location.reload());

window.hybridcbm = {
  start: given => ((gradio = given), setInterval(flush, 2000)),
  panel: watch => (watch("value", settle), settle()),
  identity: () => JSON.stringify({ ...identity(), shown: facts?.shown }),
  poll: () => void flush(),
  send: (action, value) => send({ do: action }, [value]),
  photographed: (name, file) => (file && send(dropZone(document.getElementById(name)).dataset, [[[file.path, file.orig_name ?? "photo.png"]]]), [null]),
};
