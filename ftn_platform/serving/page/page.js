// The slider page: its controls, and the loop that keeps the preview up to date.

import { Painting, alphaMap } from "./painting.js";
import { Photo } from "./photo.js";
import { RetryableError, TokenError, describeModel, setToken } from "./server.js";
import { Viewer } from "./viewer.js";

const POLL_MILLISECONDS = 10_000;

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));
const viewer = new Viewer(ui.viewer);
const running = new Map(); // The latest call of each action that has not ended.

let model = null;
let photo = null;
let painting = null;
let estimate = null; // {level, alpha, in_range}, while Auto decides the strength.
let strength = null;
let failure = null; // {action, retry}
let interrupted = null; // What to try again once there is a token.
let downloaded = null; // The address of the last download.
let modeBeforePainting = null;

const isPressed = (button) => button.ariaPressed === "true";
const rounded = (level) => Number(level.toPrecision(2));

// Actions. Each asks the server, and so may fail.

/** Runs an action and shows its failure, until the same action succeeds. */
async function attempt(action, ...inputs) {
  running.set(action, inputs);
  showStatus();
  try {
    await action(...inputs);
    if (failure?.action === action) showFailure(null);
  } catch (error) {
    showFailure(error, action, () => attempt(action, ...inputs));
  }
  if (running.get(action) === inputs) running.delete(action);
  showStatus();
}

async function describe() {
  const known = model;
  model = await describeModel();
  ui.login.hidden = true;
  ui.name.textContent = document.title = model.name;
  ui.about.textContent = [`version ${model.version}`, model.task, model.method].filter(Boolean).join(" · ");
  setText(
    ui.problem,
    model.problem && `The server cannot follow ${model.follows}, so this version stays. ${model.problem}`,
  );
  ui.approximate.hidden = model.cropping.exact;
  for (const slider of [ui.alpha, ui.painted]) [slider.min, slider.max] = model.alpha_range;
  [ui.off.hidden, ui.auto.hidden] = [model.off_alpha === null, !model.estimates];
  showControls();
  if (photo && known.version !== model.version) attempt(chooseStrength);
}

async function logIn() {
  setToken(ui.token.value);
  await describe();
}

/** The open photo and its painting are replaced only once the server has accepted the new file. */
async function open(file) {
  if (!model) await describe();
  const opened = await Photo.open(file, model).catch((error) => {
    if (!(error instanceof RetryableError)) error.message = `${file.name} was not opened. ${error.message}`;
    throw error;
  });
  if (running.get(open)?.[0] !== file) return; // Another file was chosen meanwhile.
  [photo, strength] = [opened, null];
  painting = new Painting(() => ({ width: ui.brush.valueAsNumber, erases: ui.erase.checked }), changeStrength);
  setPaintMode(false);
  ui.viewer.hidden = ui.tools.disabled = false;
  ui.drop.hidden = true;
  // Shrunk to fit, a large photo would hide its noise, and all of it would have to be processed.
  viewer.open(photo.whole.right * photo.scale, photo.whole.bottom * photo.scale, photo.isLarge ? 1 : null);
  await chooseStrength();
}

/** Takes the strength from the server's estimate if Auto is on, and otherwise from the slider. */
async function chooseStrength() {
  const asked = photo;
  const inspection = await photo.inspect(model);
  if (photo !== asked) return;
  setText(ui.note, model.estimates && (inspection.problem ?? describeEstimate(inspection.estimate)));
  ui.auto.disabled = !inspection.estimate;
  estimate = isPressed(ui.auto) ? inspection.estimate : null;
  if (estimate) ui.alpha.value = estimate.alpha;
  changeStrength();
}

/** One request at a time. Whatever changes meanwhile goes into the next, so none is queued that is already stale. */
async function preview() {
  while (strength && photo.progress(viewer.visible, strength).done < 1) {
    await photo.extendPreview(viewer, strength, model.cropping);
    if (failure?.action === preview) showFailure(null);
    if (strength) showPhoto();
  }
  if (strength && photo.progress(viewer.visible, strength).versions.some((version) => version !== model.version))
    poll();
}

async function download() {
  const name = `${photo.name.replace(/\.[^.]*$/, "")}-${strength.name}.png`;
  const result = await photo.render(strength);
  URL.revokeObjectURL(downloaded);
  downloaded = URL.createObjectURL(result);
  Object.assign(document.createElement("a"), { href: downloaded, download: name }).click();
}

/** Nobody asked for this request, so its failure is not shown. */
function poll() {
  if (model && !document.hidden) describe().catch(() => {});
}

// Changes that need no server

function changeStrength() {
  const [alpha, painted] = [estimate?.alpha ?? ui.alpha.valueAsNumber, ui.painted.valueAsNumber];
  const [{ strokes }, { scale }] = [painting, photo];
  strength = {
    name: strokes.length ? "painted" : `alpha-${alpha.toFixed(2)}`,
    caption: `${describeAlpha(alpha)}${strokes.length ? ", painted in part" : ""}`,
    apply: async (upload, place) =>
      strokes.length
        ? upload.post(
            "apply",
            { format: "png", map_black: alpha, map_white: painted },
            await alphaMap(strokes, place, scale),
          )
        : upload.post("apply", { format: "png", alpha }),
  };
  viewer.revealSecond();
  showControls();
  showPhoto();
  updatePreview();
}

function updatePreview() {
  if (strength && !running.has(preview)) attempt(preview);
}

function setAuto(on) {
  ui.auto.ariaPressed = on;
  attempt(chooseStrength);
}

function setPaintMode(on) {
  // A stroke over the original would seem to do nothing.
  if (on) [modeBeforePainting, viewer.mode] = [viewer.mode, "flip"];
  else if (isPressed(ui.paint)) viewer.mode = modeBeforePainting;
  if (on) viewer.revealSecond();
  viewer.tool = on ? painting : null;
  [ui.paint.ariaPressed, ui.erase.checked] = [on, false];
  showControls();
}

// What is shown

function setText(element, text) {
  [element.textContent, element.hidden] = [text || "", !text];
}

function describeAlpha(alpha) {
  if (alpha === model.off_alpha) return "Off";
  const { levels = [], alphas = [] } = model.level_table ?? {};
  const text = `α ${alpha.toFixed(2).replace("-", "−")}`;
  const next = alphas.findIndex((known, index) => index > 0 && known >= alpha);
  if (next < 0) return text;
  const share = (alpha - alphas[next - 1]) / (alphas[next] - alphas[next - 1] || 1);
  return `${text} · level ${rounded(levels[next - 1] + share * (levels[next] - levels[next - 1]))}`;
}

function describeEstimate({ level, in_range }) {
  const found = `The photo's level is about ${rounded(level)}`;
  return in_range ? `${found}.` : `${found}, which is beyond this model's range. Auto uses the nearest end.`;
}

function showControls() {
  ui.alphaText.value = describeAlpha(estimate?.alpha ?? ui.alpha.valueAsNumber);
  ui.paintedText.value = describeAlpha(ui.painted.valueAsNumber);
  ui.off.ariaPressed = ui.alpha.valueAsNumber === model.off_alpha;
  ui.brushes.hidden = !isPressed(ui.paint);
  ui.paintingTools.hidden = ui.brushes.hidden && !painting?.strokes.length;
  ui.undo.hidden = !painting?.canUndo;
  ui.clear.hidden = !painting?.strokes.length;
}

function showPhoto() {
  viewer.show({ caption: ["Original"], pieces: photo.before }, { caption: [strength.caption], pieces: photo.after });
  showStatus();
}

/** What the page is doing, and the share of it that is done, if that is known. */
function describeWork() {
  if (running.has(open)) return ["Opening…", null];
  if (running.has(download)) return ["Making the full size…", null];
  if (!strength) return ["", 1];
  const { done, versions } = photo.progress(viewer.visible, strength);
  if (done === 1) return [`Made by version ${versions.join(" and ")}.`, 1];
  return [running.has(preview) ? "Working…" : "The preview is out of date.", done];
}

function showStatus() {
  const [text, share] = describeWork();
  ui.status.textContent = text;
  if (share === null) ui.progress.removeAttribute("value");
  else ui.progress.value = share;
  ui.download.disabled = !strength || running.has(download);
}

function showFailure(error, action, retry) {
  // A wrong token leaves what it interrupted to be done after the right one.
  if (error instanceof TokenError) [ui.login.hidden, interrupted] = [false, action === logIn ? interrupted : retry];
  failure = error && { action, retry };
  ui.error.textContent = error?.message ?? "";
  ui.failure.hidden = !error?.message;
  ui.retry.hidden = !(error instanceof RetryableError) || error instanceof TokenError;
}

// Input

viewer.addEventListener("viewchange", updatePreview);
ui.alpha.oninput = () => setAuto(false);
ui.painted.oninput = () => (painting.strokes.length ? changeStrength() : showControls());
ui.auto.onclick = () => setAuto(!isPressed(ui.auto));
ui.off.onclick = () => {
  ui.alpha.value = model.off_alpha;
  setAuto(false);
};
ui.paint.onclick = () => setPaintMode(!isPressed(ui.paint));
ui.undo.onclick = () => painting.undo();
ui.clear.onclick = () => painting.clear();
ui.download.onclick = () => attempt(download);
ui.retry.onclick = () => failure.retry();
ui.dismiss.onclick = () => showFailure(null);
ui.login.onsubmit = async (event) => {
  event.preventDefault();
  await attempt(logIn);
  if (!ui.login.hidden) return;
  interrupted?.();
  interrupted = null;
};
document.onkeydown = (event) => {
  const undoes = (event.ctrlKey || event.metaKey) && event.key === "z" && event.target !== ui.token;
  if (undoes && painting?.canUndo) painting.undo();
};

const openFirst = ([file]) => file && attempt(open, file);
ui.choose.onclick = ui.drop.onclick = () => ui.file.click();
ui.file.onchange = () => {
  openFirst(ui.file.files);
  ui.file.value = "";
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  openFirst(event.dataTransfer.files);
};
document.onpaste = (event) => openFirst(event.clipboardData.files);

setInterval(poll, POLL_MILLISECONDS);
attempt(describe);
