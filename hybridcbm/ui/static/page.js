// Sends what the user does to the server, one thing at a time and in order, and draws the answer.
import "./maps.js";
import { morph, unsent } from "./morph.js";
import { takeFiles } from "./uploads.js";

const [page, trouble, sending] = ["page", "trouble", "sending"].map((id) => document.getElementById(id));
const FIELDS = "input:not([type=file]), select";
const random = (bytes) =>
  [...crypto.getRandomValues(new Uint8Array(bytes))].map((n) => n.toString(16).padStart(2, "0")).join("");
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// Not a cookie: browsers block those inside a Space's frame.
const key = (localStorage["hybridcbm key"] ||= random(32));
let view = JSON.parse(sessionStorage.view ?? "{}");
const typed = JSON.parse(sessionStorage.typed ?? "{}");
let [queue, waiting, stamp, isBusy, revealed] = [Promise.resolve(), 0, "", false, null];

function complain(text) {
  trouble.hidden = !text;
  trouble.firstChild.textContent = text;
}
trouble.lastChild.onclick = () => complain("");

// Tries until the server answers. It knows a request that it has already done.
async function post(path, body) {
  for (let tries = 0; ; tries++) {
    const reply = await fetch(path, { method: "POST", headers: { "X-Workspace": key }, body }).catch(() => null);
    const content = reply && reply.status < 502 && (await reply.blob().catch(() => null));
    if (content) {
      if (tries) complain("");
      if (!reply.ok) throw new Error(reply.status < 500 ? await content.text() : "The app ran into a fault. Your saved work is safe.");
      return { content, headers: reply.headers };
    }
    if (body instanceof File) {
      await body.slice(0, 1).arrayBuffer().catch(() => Promise.reject(new Error(`${body.name} cannot be read.`)));
    }
    complain("The app cannot be reached. Your work is saved, and what you do now is sent when it is back.");
    await pause(1000);
  }
}

function inTurn(work, isQuiet = false) {
  if (!isQuiet) document.body.ariaBusy = ++waiting > 0;
  queue = queue
    .then(work)
    .catch((error) => complain(error.message))
    .finally(() => isQuiet || (document.body.ariaBusy = --waiting > 0));
  return queue;
}

async function request(asked, onTaken = () => {}) {
  const { content } = await post("page/act", JSON.stringify({ ...asked, view, stamp, id: random(8) }));
  const answer = JSON.parse(await content.text());
  ({ view, stamp } = answer);
  sessionStorage.view = JSON.stringify(view);
  if (!answer.failed) onTaken();
  if (answer.html) draw(answer.html);
  isBusy = Object.keys(answer.progress).length > 0;
  for (const job of page.querySelectorAll("[data-progress]")) {
    const [stage, share] = answer.progress[job.dataset.progress] ?? ["", 1];
    job.querySelector(".stage").textContent = stage;
    job.querySelector("progress").value = share;
  }
}

function draw(html) {
  const hadFocus = page.contains(document.activeElement);
  morph(page, html);
  for (const [id, text] of Object.entries(typed)) {
    const field = document.getElementById(id);
    if (field && !unsent.has(field)) {
      unsent.add(Object.assign(field, { value: text }));
      if (field.dataset.do) submit(field);
    }
  }
  // What is said at its own place need not be said at the bottom too.
  const last = page.querySelector("#status .done");
  const told = [...page.querySelectorAll("main .done p")].map((each) => each.textContent);
  if (last) last.hidden = told.includes(last.querySelector("p").textContent);
  if (hadFocus && document.activeElement === document.body) page.querySelector("[aria-selected=true]").focus({ preventScroll: true });
  const news = page.querySelector("[data-reveal]");
  const mark = news && view.tab + news.dataset.reveal;
  if (mark && mark !== revealed) news.scrollIntoView({ block: "nearest" });
  revealed = mark;
}

function remember(field, text) {
  if (text === undefined) delete typed[field.id];
  else if (field.id && field.id !== "rename" && field.type === "text") typed[field.id] = text;
  sessionStorage.typed = JSON.stringify(typed);
}

const placeOf = (element) => element.closest("[data-place]")?.dataset.place ?? "status";

// The element is a button, a field or a form. Its data attributes go with its values.
function submit(element, instead) {
  const { do: action = "look", look, live, onChange, place, reveal, ...form } = element.dataset;
  const isForm = element instanceof HTMLFormElement;
  if (isForm) Object.assign(form, Object.fromEntries(new FormData(element)));
  else if (element.name) form[element.name] = element.value;
  const fields = isForm ? [...element.querySelectorAll(FIELDS)] : element.matches(FIELDS) ? [element] : [];
  const sent = fields.map((field) => [field, field.value]);
  const asked = { action: instead ?? action, form, place: placeOf(element) };
  inTurn(() =>
    request(asked, () => {
      for (const [field] of sent.filter(([field, value]) => field.value === value)) {
        unsent.delete(field);
        remember(field);
      }
    }),
  );
}

function soon(element, ms) {
  clearTimeout(element.timer);
  element.timer = setTimeout(() => submit(element), ms);
}

page.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.matches("[data-do], [data-look]")) submit(button);
  if (button?.matches("[data-download]")) inTurn(() => download(button.dataset));
});

page.addEventListener("submit", (event) => {
  event.preventDefault();
  clearTimeout(event.target.timer);
  submit(event.target, event.submitter?.dataset.instead);
});

page.addEventListener("input", ({ target }) => {
  if (!target.matches(FIELDS)) return;
  unsent.add(target);
  remember(target, target.value);
  for (const twin of target.closest(".slider")?.querySelectorAll("input") ?? []) {
    if (twin !== target) unsent.add(Object.assign(twin, { value: target.value }));
  }
  if (target.matches("[data-live]")) soon(target, 200);
});

page.addEventListener("change", ({ target }) => {
  if (!target.matches(FIELDS)) return;
  if (target.matches("[data-do], [data-look]")) submit(target);
  // Arrow keys come in runs, and only the last needs a retrain.
  else if (target.closest(".slider[data-on-change]")) soon(target.form, 350);
  else if (target.form?.matches("[data-on-change]")) submit(target.form);
});

page.addEventListener("keydown", ({ target, key }) => {
  const next = { ArrowLeft: "previousElementSibling", ArrowRight: "nextElementSibling" }[key];
  if (target.role === "tab" && next) target[next]?.focus();
});

async function download(form) {
  sending.textContent = "Preparing the download…";
  sending.hidden = false;
  const { content, headers } = await post("page/download", JSON.stringify(form)).finally(() => (sending.hidden = true));
  const name = decodeURIComponent(/filename\*?=(?:utf-8'')?"?([^"]+)/.exec(headers.get("Content-Disposition"))[1]);
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(content), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

// `files` pairs each file with its path. One that is refused is named, and the rest go on.
takeFiles(page, complain, (files, action, element) => {
  const [batch, place, { id }] = [random(8), placeOf(element), element.dataset];
  inTurn(async () => {
    const refused = [];
    sending.hidden = false;
    for (const [done, [file, path]] of files.entries()) {
      sending.textContent = `Sending ${done + 1} of ${files.length}…`;
      await post(`page/upload?${new URLSearchParams({ batch, path })}`, file).catch((error) => refused.push(error.message));
    }
    sending.hidden = true;
    if (refused.length < files.length) await request({ action, form: { batch, id }, place });
    if (refused.length) complain(refused[0] + (refused.length > 1 ? ` ${refused.length - 1} more were refused.` : ""));
  });
});

addEventListener("beforeunload", (event) => sending.hidden || event.preventDefault());

// Another tab, or a job, may change the workspace at any time.
for (let idle = Infinity; ; idle += 250) {
  if (!waiting && (isBusy || idle >= 1500) && (!document.hidden || !stamp || isBusy)) {
    await inTurn(() => request({}), true);
    idle = 0;
  }
  await pause(250);
}
