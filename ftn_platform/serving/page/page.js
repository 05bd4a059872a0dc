const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));
const pen = ui.mask.getContext("2d");
const MASK_SIDE = 1024; // The server stretches an α-map to the photo.

let model = null;
let photo = null; // {file, url}
let result = null; // {url, name}
let hasPainting = false;
let stroke = null;
let busy = false;
let outdated = false;

async function ask(path, options = {}) {
  const headers = ui.token.value ? { Authorization: `Bearer ${ui.token.value.trim()}` } : {};
  const reply = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server does not answer. Is it still running?");
  });
  if (reply.ok) return reply;
  if (reply.status === 401) {
    ui.login.hidden = false;
    throw new Error(ui.token.value ? "That token is wrong." : "");
  }
  throw new Error((await reply.json().catch(() => null))?.detail ?? `The server answered ${reply.status}.`);
}

function complain(error) {
  ui.error.textContent = error?.message ?? "";
  ui.error.hidden = !error?.message;
}

async function describe() {
  model = await (await ask("v1/model")).json();
  ui.login.hidden = true;
  ui.name.textContent = document.title = model.name;
  ui.about.textContent = [`version ${model.version}`, model.task, model.method].filter(Boolean).join(" · ");
  label();
}

function label() {
  const { levels = [], alphas = [] } = model?.calibration ?? {};
  for (const slider of [ui.alpha, ui.painted]) {
    const alpha = slider.valueAsNumber;
    let text = `α ${alpha.toFixed(2)}`;
    const next = alphas.findIndex((known, index) => index > 0 && known >= alpha);
    if (next > 0) {
      const share = (alpha - alphas[next - 1]) / (alphas[next] - alphas[next - 1] || 1);
      text += ` · level ${Number((levels[next - 1] + share * (levels[next] - levels[next - 1])).toPrecision(2))}`;
    }
    ui[`${slider.id}-text`].value = text;
  }
}

function alphaMap() {
  const { width, height } = ui.mask;
  const map = Object.assign(document.createElement("canvas"), { width, height }).getContext("2d");
  const fill = (operation, slider) => {
    map.globalCompositeOperation = operation;
    map.fillStyle = `rgb(${Array(3).fill(Math.round(255 * slider.value))})`;
    map.fillRect(0, 0, width, height);
  };
  map.filter = `blur(${Math.max(width, height) / 200}px)`; // A hard edge would show as a seam.
  map.drawImage(ui.mask, 0, 0);
  map.filter = "none";
  fill("source-in", ui.painted);
  fill("destination-over", ui.alpha);
  return new Promise((resolve) => map.canvas.toBlob(resolve));
}

async function render() {
  const { file } = photo;
  const [body, query] = [new FormData(), new URLSearchParams({ format: "png" })];
  const strength = hasPainting ? "painted" : `alpha-${ui.alpha.value}`;
  if (model && file.size > model.limits.max_megabytes * 1e6) {
    throw new Error(`This file is over the server's limit of ${model.limits.max_megabytes} MB.`);
  }
  body.set("image", file);
  if (hasPainting) body.set("alpha_map", await alphaMap());
  else query.set("alpha", ui.alpha.value);
  const reply = await ask(`v1/apply?${query}`, { method: "POST", body });
  const blob = await reply.blob();
  if (file !== photo.file) return;
  URL.revokeObjectURL(result?.url);
  result = { url: URL.createObjectURL(blob), name: `${file.name.replace(/\.[^.]*$/, "")}-${strength}.png` };
  show();
  const version = reply.headers.get("X-Model-Version");
  if (version !== model?.version) await describe();
  return `Made by version ${version}.`;
}

// One request at a time. Whatever changes meanwhile goes into the next.
async function update() {
  outdated = true;
  if (busy || !photo) return;
  busy = ui.download.disabled = true;
  ui.status.textContent = "Working…";
  let summary;
  while (outdated) {
    outdated = false;
    complain(null);
    summary = await render().catch(complain);
  }
  busy = false;
  ui.download.disabled = !summary;
  ui.status.textContent = summary ?? "";
}

function show() {
  ui.picture.src = (ui.original.checked || !result ? photo : result).url;
}

function open(file) {
  if (!file) return;
  for (const old of [photo, result]) URL.revokeObjectURL(old?.url);
  [photo, result] = [{ file, url: URL.createObjectURL(file) }, null];
  ui.original.checked = ui.tools.disabled = false;
  wipe();
  show();
  update();
}

function wipe() {
  pen.clearRect(0, 0, ui.mask.width, ui.mask.height);
  hasPainting = ui.erase.checked = false;
}

function paint(event) {
  const zoom = ui.mask.width / ui.mask.clientWidth;
  const point = [event.offsetX * zoom, event.offsetY * zoom];
  pen.globalCompositeOperation = ui.erase.checked ? "destination-out" : "source-over";
  Object.assign(pen, { lineWidth: ui.brush.value * zoom, lineCap: "round", strokeStyle: "#2563eb" });
  pen.beginPath();
  pen.moveTo(...(stroke ?? [point[0] + 0.01, point[1]]));
  pen.lineTo(...point);
  pen.stroke();
  stroke = point;
}

function setStage(visible) {
  [ui.stage.hidden, ui.drop.hidden] = [!visible, visible];
}

ui.picture.onerror = () => setStage(false); // A browser cannot show TIFF, but it can show the result.
ui.picture.onload = () => {
  const ratio = ui.picture.naturalWidth / ui.picture.naturalHeight;
  ui.stage.style.setProperty("--ratio", ratio);
  if (!hasPainting && !stroke) {
    ui.mask.width = Math.ceil(MASK_SIDE * Math.min(ratio, 1));
    ui.mask.height = Math.ceil(MASK_SIDE / Math.max(ratio, 1));
  }
  setStage(true);
};

ui.mask.onpointerdown = (event) => {
  if (event.button) return;
  ui.mask.setPointerCapture(event.pointerId);
  paint(event);
};
ui.mask.onpointermove = (event) => stroke && paint(event);
ui.mask.onlostpointercapture = () => {
  [stroke, hasPainting] = [null, true];
  update();
};
ui.clear.onclick = () => {
  wipe();
  update();
};
ui.alpha.oninput = ui.painted.oninput = (event) => {
  label();
  if (hasPainting || event.target === ui.alpha) update();
};
ui.original.onchange = show;
ui.download.onclick = () => Object.assign(document.createElement("a"), { href: result.url, download: result.name }).click();

ui.choose.onclick = ui.drop.onclick = () => ui.file.click();
ui.file.onchange = () => {
  open(ui.file.files[0]);
  ui.file.value = "";
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  open(event.dataTransfer.files[0]);
};
document.onpaste = (event) => open(event.clipboardData.files[0]);
ui.login.onsubmit = (event) => {
  event.preventDefault();
  complain(null);
  describe().then(update, complain);
};

label();
describe().catch(complain);
