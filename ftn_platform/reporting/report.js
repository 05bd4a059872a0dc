// The report's controls. The page puts viewer.js before this, in the same module.

const ALPHA_STEP = 0.2; // Between the samples.

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((element) => [element.id, element]));
const { pictures, variants, images } = JSON.parse(ui.gallery.textContent);
const viewer = new Viewer(ui.viewer, { scrolls: true });
const decoded = new Map();
let image = null;

function picture(key) {
  if (!decoded.has(key))
    decoded.set(key, Object.assign(new Image(), { src: pictures[key], onload: () => viewer.redraw() }));
  return decoded.get(key);
}

/** What a menu's choice shows: {picture, caption}, and for a dial its `calibrated` α. */
function sample(choice) {
  const { level, input, dials } = image.levels[ui.level.selectedIndex];
  if (choice === "original") return { picture: image.picture, caption: ["Original"] };
  if (choice === "input") return { picture: input.picture, caption: [`Input at level ${level}`, ...input.scores] };
  if (!dials[choice]) return { caption: [variants[choice], "It has no sample of this image at this level."] };

  const { calibrated, outputs } = dials[choice];
  const wanted = ui.calibrated.ariaPressed === "true" ? calibrated : ui.alpha.valueAsNumber;
  const distance = ({ alpha }) => Math.abs(alpha - wanted);
  const output = outputs.reduce((best, other) => (distance(other) < distance(best) ? other : best));
  const title = `${variants[choice]}, α ${output.alpha.toFixed(2)}${output.alpha === calibrated ? " (calibrated)" : ""}`;
  const notes = distance(output) > 1e-6 ? [`The report has no sample at α ${wanted.toFixed(2)}.`] : [];
  return { picture: output.picture, caption: [title, ...output.scores, ...notes], calibrated };
}

function show() {
  const samples = [sample(ui.first.value), sample(ui.second.value)];
  const place = { left: 0, top: 0, right: image.width, bottom: image.height };
  const side = ({ picture: key, caption }) => ({ caption, pieces: key ? [{ image: picture(key), place }] : [] });
  viewer.show(...samples.map(side));

  ui.track.querySelectorAll("span").forEach((mark, index) => {
    const { calibrated } = samples[index];
    mark.hidden = calibrated === undefined;
    mark.style.setProperty("--alpha", calibrated);
    if (!mark.hidden && ui.calibrated.ariaPressed === "true") ui.alpha.value = calibrated;
  });
}

function chooseImage(index) {
  const [previous, level] = [image, ui.level.value];
  image = images[index];
  for (const [place, button] of [...ui.images.children].entries()) button.ariaPressed = place === index;
  const levels = image.levels.map(({ level }) => level);
  ui.level.replaceChildren(...levels.map((name) => new Option(name)));
  ui.level.value = levels.includes(level) ? level : levels[Math.floor(levels.length / 2)];
  if (previous?.width !== image.width || previous.height !== image.height) viewer.open(image.width, image.height);
  show();
}

function setCalibrated(on) {
  ui.calibrated.ariaPressed = on;
  ui.alpha.step = on ? "any" : ALPHA_STEP;
  show();
}

ui.images.append(
  ...images.map(({ picture: key }, index) => {
    const button = Object.assign(document.createElement("button"), { onclick: () => chooseImage(index) });
    button.append(Object.assign(new Image(), { src: pictures[key], alt: `Image ${index + 1}` }));
    return button;
  }),
);
ui.first.onchange = ui.second.onchange = ui.level.onchange = show;
ui.alpha.oninput = () => setCalibrated(false);
ui.calibrated.onclick = () => setCalibrated(ui.calibrated.ariaPressed !== "true");
chooseImage(0);
