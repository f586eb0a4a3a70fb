// Runs once for each panel. Gradio supplies `element` and `trigger`.

element.addEventListener("click", (event) => {
  const button = event.target.closest("[data-action]");
  if (!button) return;
  const { action, value } = button.dataset;
  trigger("click", { action, value: Number(value) });
  // On a narrow screen the answer appears further down.
  const answer = { choose: "where", inspect: "detail", download: "run-file", restore: "result" }[action];
  setTimeout(() => document.getElementById(answer)?.scrollIntoView({ block: "nearest", behavior: "smooth" }), 400);
});

// A map is a picture with a pixel for each value, so the value is read back from its colour.
element.addEventListener("pointermove", readOut);
element.addEventListener("pointerdown", readOut);

function readOut(event) {
  const map = event.target;
  if (!map.dataset?.texts) return;
  map.texts ??= JSON.parse(map.dataset.texts);
  const place = (offset, size, count) => Math.max(0, Math.min(count - 1, Math.floor((offset / size) * count)));
  const row = place(event.offsetY, map.clientHeight, map.naturalHeight);
  const column = place(event.offsetX, map.clientWidth, map.naturalWidth);
  const pixel = new OffscreenCanvas(1, 1).getContext("2d");
  pixel.drawImage(map, -column, -row);
  const [red, green, blue] = pixel.getImageData(0, 0, 1, 1).data;
  const value = ((green >= red ? 1 : -1) * (255 - blue)) / 200;
  element.querySelector(".readout").textContent =
    `${value.toFixed(2)}: ${map.texts[0][row]} and ${map.texts[1][column]}`;
}
