// Every way that a picture can arrive: a chooser, a drop, a paste, or the webcam.

export function takeFiles(page, complain, send) {
  const named = (files) => [...files].map((file) => [file, file.webkitRelativePath || file.name]);

  page.addEventListener("change", ({ target }) => {
    if (!target.dataset.upload || !target.files.length) return;
    send(named(target.files), target.dataset.upload, target);
    target.value = "";
  });

  const zoneOf = (target) => target.closest?.("[data-drop]") ?? page.querySelector("[data-drop=ask]");
  // Left to itself, the browser would leave the page to show the file.
  addEventListener("dragover", (event) => event.preventDefault());
  addEventListener("drop", async (event) => {
    event.preventDefault();
    const zone = zoneOf(event.target);
    const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry());
    const plain = named(event.dataTransfer.files);
    const files = entries.some((entry) => entry?.isDirectory) ? (await Promise.all(entries.map(inside))).flat() : plain;
    if (zone && files.length) send(files, zone.dataset.drop, zone);
  });
  addEventListener("paste", ({ target, clipboardData }) => {
    const zone = zoneOf(target);
    if (zone && clipboardData.files.length) send(named(clipboardData.files), zone.dataset.drop, zone);
  });

  page.addEventListener("click", ({ target }) => {
    const button = target.closest("[data-webcam]");
    if (!button) return;
    const { webcam } = button.dataset;
    useCamera((file) => send(named([file]), webcam, button), webcam === "ask").catch(() =>
      complain("The webcam could not be opened. Allow it in your browser, or choose a file."),
    );
  });
}

async function inside(entry) {
  if (entry.isFile) return [[await new Promise((done, fail) => entry.file(done, fail)), entry.fullPath.slice(1)]];
  const [reader, found] = [entry.createReader(), []];
  for (let some; (some = await new Promise((done, fail) => reader.readEntries(done, fail))).length; ) {
    found.push(...(await Promise.all(some.map(inside))).flat());
  }
  return found;
}

async function useCamera(take, isOnce) {
  const dialog = document.getElementById("camera");
  const [video, shutter, count] = ["video", ".primary", "span"].map((part) => dialog.querySelector(part));
  const stream = (video.srcObject = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } }));
  let taken = 0;
  count.textContent = "";
  dialog.onclose = () => stream.getTracks().forEach((track) => track.stop());
  shutter.onclick = async () => {
    const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
    canvas.getContext("2d").drawImage(video, 0, 0);
    take(new File([await canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 })], `webcam ${++taken}.jpg`));
    count.textContent = `${taken} taken`;
    if (isOnce) dialog.close();
  };
  await video.play();
  dialog.showModal();
}
