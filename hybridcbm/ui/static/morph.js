// Changes only what differs, so focus, scrolling, open folds and unsent typing all stay.

// Fields that the user has changed, and whose value the server has not yet taken.
export const unsent = new WeakSet();

export function morph(target, html) {
  const wanted = document.createElement("template");
  wanted.innerHTML = html;
  children(target, wanted.content);
}

const keyOf = (node) => node.id || node.dataset?.key || "";

function children(parent, model) {
  const wanted = [...model.childNodes];
  const keys = new Set(wanted.map(keyOf));
  for (const node of [...parent.childNodes]) if (keyOf(node) && !keys.has(keyOf(node))) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    let twin = next;
    while (twin && (twin.nodeName !== node.nodeName || keyOf(twin) !== keyOf(node))) {
      twin = keyOf(node) ? twin.nextSibling : null;
    }
    if (!twin) {
      parent.insertBefore(node, next);
      continue;
    }
    while (next !== twin) {
      const passed = next;
      next = next.nextSibling;
      parent.append(passed);
    }
    next = twin.nextSibling;
    update(twin, node);
  }
  while (next) {
    const extra = next;
    next = next.nextSibling;
    extra.remove();
  }
}

function update(node, model) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.data !== model.data) node.data = model.data;
    return;
  }
  const { value, checked } = model;
  const kept = node.value;
  for (const { name } of [...node.attributes]) {
    if (!model.hasAttribute(name) && name !== "open") node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  children(node, model);
  if (node.matches("input:not([type=file]), select")) {
    const now = unsent.has(node) ? kept : value;
    if (node.value !== now) node.value = now;
    if (!unsent.has(node) && node.type === "checkbox") node.checked = checked;
  }
}
