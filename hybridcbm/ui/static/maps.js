// A map is a picture with a pixel for each value, so the value is read back from its colour.
addEventListener("pointermove", readOut);
addEventListener("pointerdown", readOut);

function readOut({ target: map, offsetX, offsetY }) {
  if (!map.dataset?.texts || !map.complete) return;
  const [down, across] = JSON.parse(map.dataset.texts);
  const place = (offset, size, count) => Math.max(0, Math.min(count - 1, Math.floor((offset / size) * count)));
  const [row, column] = [place(offsetY, map.clientHeight, down.length), place(offsetX, map.clientWidth, across.length)];
  const pixel = new OffscreenCanvas(1, 1).getContext("2d");
  pixel.drawImage(map, -column, -row);
  const [red, green, blue] = pixel.getImageData(0, 0, 1, 1).data;
  const value = ((green >= red ? 1 : -1) * (255 - blue)) / 200;
  document.querySelector(".readout").textContent = `${value.toFixed(2)}: ${down[row]} and ${across[column]}`;
}
