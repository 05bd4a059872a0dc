// The viewer of the report and the slider page. It compares two pictures of one size, with zoom and pan.
//
// A rectangle is {left, top, right, bottom}, and a point is {x, y}, both in the pictures' pixels.
// A side is {caption, pieces}, where `caption` is a list of lines and later pieces cover earlier ones.
// A piece is {image, place, used}: the image fills the rectangle `place`, of which only `used`, if given, is drawn.

const MAX_ZOOM = 32;
const BACKDROP = "#26282d";
const PAN_STEP = 80;
const WIPE_STEP = 0.02;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const MARKUP = `
  <div class="stage" tabindex="0" role="group" aria-label="The pictures. Arrow keys pan, plus and minus zoom, F flips.">
    <canvas></canvas>
    <div class="wipe" tabindex="0" role="slider" aria-label="Wipe"></div>
    <span class="zoom"></span>
    <select class="gain" aria-label="Gain of the difference">
      <option value="1">×1</option><option value="4">×4</option>
      <option value="16" selected>×16</option><option value="64">×64</option>
    </select>
  </div>
  <div class="captions"><p></p><p></p></div>
  <div class="toolbar">
    <span role="group" aria-label="Comparison">
      <button name="wipe">Wipe</button>
      <button name="flip" title="Press again, or F, for the other picture">Flip</button>
      <button name="difference">Difference</button>
    </span>
    <span role="group" aria-label="Zoom">
      <button name="out" aria-label="Zoom out" title="Key: −">−</button>
      <button name="in" aria-label="Zoom in" title="Key: +">+</button>
      <button name="fit" title="Key: 0">Fit</button>
      <button name="actual" title="Key: 1">100%</button>
    </span>
  </div>`;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** Fires "viewchange" when another part of the pictures comes into view. */
export class Viewer extends EventTarget {
  #ui;
  #size = null;
  #sides = [];
  #mode = "wipe";
  #wipe = 0.5; // A share of the stage's width.
  #front = 1; // The side that Flip shows.
  #zoom = 1; // CSS pixels per picture pixel.
  #centre = { x: 0, y: 0 };
  #fitted = true;
  #pointers = new Map();
  #tool = null;
  #toolActive = false;
  #frame = 0;
  #scratch = document.createElement("canvas").getContext("2d");

  /** In a page that `scrolls`, the wheel zooms only with Ctrl or after a click on the pictures. */
  constructor(root, { scrolls = false } = {}) {
    super();
    root.classList.add("viewer");
    root.innerHTML = MARKUP;
    const parts = [".stage", "canvas", ".wipe", ".zoom", ".gain", ".captions", ".toolbar"];
    this.#ui = Object.fromEntries(parts.map((selector) => [selector.replace(".", ""), root.querySelector(selector)]));
    this.#listenToCommands();
    this.#listenToPointers(scrolls);
    new ResizeObserver(() => this.#size && this.#refit()).observe(this.#ui.stage);
  }

  /** Starts on pictures of this size: whole, or at `zoom` about their centre. */
  open(width, height, zoom = null) {
    this.#size = { width, height };
    this.#centre = { x: width / 2, y: height / 2 };
    [this.#fitted, this.#zoom] = [zoom === null, zoom];
    this.#refit();
  }

  show(first, second) {
    this.#sides = [first, second];
    this.#sides.forEach(({ caption }, index) => {
      const lines = caption.map((line) => Object.assign(document.createElement("span"), { textContent: line }));
      this.#ui.captions.children[index].replaceChildren(...lines);
    });
    this.redraw();
  }

  /** Makes sure that enough of the second side is in view for a change in it to be seen. */
  revealSecond() {
    const { right } = this.#onStage({ left: 0, top: 0, right: this.#size.width, bottom: 0 });
    const edge = Math.min(right / this.#ui.stage.clientWidth, 1);
    if (this.#wipe > 0.5 + 0.7 * (edge - 0.5)) this.#wipe = 0.5;
    this.#front = 1;
    this.redraw();
  }

  /** "wipe", "flip" or "difference". */
  get mode() {
    return this.#mode;
  }

  set mode(mode) {
    this.#mode = mode;
    this.redraw();
  }

  /** Takes over a drag with one pointer: {start(point, zoom), extend(point), finish(), cancel(), draw(context)}. */
  set tool(tool) {
    this.#cancelTool();
    this.#tool = tool;
    this.#ui.stage.classList.toggle("with-tool", tool !== null);
    this.redraw();
  }

  /** The rectangle of whole pixels that is in view. */
  get visible() {
    const { clientWidth, clientHeight } = this.#ui.stage;
    const [start, end] = [this.#inPicture({ x: 0, y: 0 }), this.#inPicture({ x: clientWidth, y: clientHeight })];
    return {
      left: Math.max(Math.floor(start.x), 0),
      top: Math.max(Math.floor(start.y), 0),
      right: Math.min(Math.ceil(end.x), this.#size.width),
      bottom: Math.min(Math.ceil(end.y), this.#size.height),
    };
  }

  /** The part of `visible` in which the wipe does not cover the second side. */
  get uncovered() {
    const visible = this.visible;
    return this.#mode === "wipe" ? { ...visible, left: Math.max(visible.left, Math.floor(this.#wipeX)) } : visible;
  }

  redraw() {
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => this.#size && this.#sides.length && this.#draw());
  }

  // Zoom and pan

  /** Where the pictures' corner is on the stage. It lies on a device pixel, so that 100% is sharp. */
  get #origin() {
    const { clientWidth, clientHeight } = this.#ui.stage;
    const along = (length, centre) =>
      Math.round((length / 2 - centre * this.#zoom) * devicePixelRatio) / devicePixelRatio;
    return { x: along(clientWidth, this.#centre.x), y: along(clientHeight, this.#centre.y) };
  }

  /** A small picture is enlarged by a whole number of device pixels, so that all its pixels are equally wide. */
  get #fitZoom() {
    const { clientWidth, clientHeight } = this.#ui.stage;
    const zoom = Math.min(clientWidth / this.#size.width, clientHeight / this.#size.height, MAX_ZOOM);
    return zoom < 1 ? zoom : Math.max(Math.floor(zoom * devicePixelRatio) / devicePixelRatio, 1);
  }

  get #wipeX() {
    return this.#inPicture({ x: this.#wipe * this.#ui.stage.clientWidth, y: 0 }).x;
  }

  #inPicture({ x, y }) {
    const origin = this.#origin;
    return { x: (x - origin.x) / this.#zoom, y: (y - origin.y) / this.#zoom };
  }

  #onStage({ left, top, right, bottom }) {
    const [{ x, y }, zoom] = [this.#origin, this.#zoom];
    return { left: x + left * zoom, top: y + top * zoom, right: x + right * zoom, bottom: y + bottom * zoom };
  }

  #refit() {
    if (this.#ui.stage.clientHeight) this.#move(this.#fitted ? this.#fitZoom : this.#zoom);
  }

  /** Zooms, and brings what was `from` the stage's centre `to` another offset from it. The pictures stay in view. */
  #move(zoom, from = { x: 0, y: 0 }, to = from) {
    const { clientWidth, clientHeight } = this.#ui.stage;
    zoom = clamp(zoom, Math.min(this.#fitZoom, 1), MAX_ZOOM);
    const along = (axis, length, room) => {
      const half = Math.min(room / zoom, length) / 2;
      return clamp(this.#centre[axis] + from[axis] / (this.#zoom ?? zoom) - to[axis] / zoom, half, length - half);
    };
    this.#centre = { x: along("x", this.#size.width, clientWidth), y: along("y", this.#size.height, clientHeight) };
    [this.#zoom, this.#fitted] = [zoom, zoom === this.#fitZoom];
    this.redraw();
    this.dispatchEvent(new Event("viewchange"));
  }

  // Input

  #listenToCommands() {
    const { stage, wipe, gain, toolbar } = this.#ui;
    const commands = {
      wipe: () => (this.mode = "wipe"),
      difference: () => (this.mode = "difference"),
      flip: () => {
        this.#front = this.mode === "flip" ? 1 - this.#front : 1;
        this.mode = "flip";
      },
      in: () => this.#move(2 ** (Math.floor(Math.log2(this.#zoom)) + 1)),
      out: () => this.#move(2 ** (Math.ceil(Math.log2(this.#zoom)) - 1)),
      fit: () => this.#move(this.#fitZoom),
      actual: () => this.#move(1),
    };
    const keys = { "+": "in", "=": "in", "-": "out", 0: "fit", 1: "actual", f: "flip", F: "flip" };
    toolbar.onclick = (event) => commands[event.target.name]?.();
    gain.onchange = () => this.redraw();
    document.addEventListener("keydown", (event) => {
      const typing = event.target.matches("select, input:not([type=range], [type=checkbox])");
      if (this.#size && !(typing || event.ctrlKey || event.metaKey || event.altKey)) commands[keys[event.key]]?.();
    });
    stage.onkeydown = (event) => {
      if (!(event.key in ARROWS) || event.target === gain) return;
      event.preventDefault();
      const [x, y] = ARROWS[event.key];
      if (event.target === wipe) this.#setWipe(this.#wipe + (x - y) * WIPE_STEP);
      else this.#move(this.#zoom, { x: x * PAN_STEP, y: y * PAN_STEP }, { x: 0, y: 0 });
    };
  }

  #listenToPointers(scrolls) {
    const { stage, canvas, wipe } = this.#ui;
    const offset = ({ clientX, clientY }) => {
      const box = stage.getBoundingClientRect();
      return { x: clientX - box.left - box.width / 2, y: clientY - box.top - box.height / 2 };
    };
    const point = ({ offsetX: x, offsetY: y }) => this.#inPicture({ x, y });

    stage.onwheel = (event) => {
      if (scrolls && !event.ctrlKey && !stage.matches(":focus-within")) return;
      event.preventDefault();
      // A pinch on a touchpad arrives as small steps of the wheel, with Ctrl. Some mice count in lines.
      const step = clamp(event.deltaY * (event.deltaMode ? 30 : event.ctrlKey ? 4 : 1), -150, 150);
      this.#move(this.#zoom * 2 ** (-step / 300), offset(event));
    };
    // A finger that lands on the wipe may be the start of a pinch, so both elements share the pointers.
    canvas.onpointerdown = wipe.onpointerdown = (event) => {
      if (event.button > 1) return;
      event.target.setPointerCapture(event.pointerId);
      this.#pointers.set(event.pointerId, offset(event));
      this.#cancelTool();
      this.#toolActive = this.#tool && event.target === canvas && this.#pointers.size === 1 && event.button === 0;
      if (this.#toolActive) this.#tool.start(point(event), this.#zoom);
      this.redraw();
    };
    canvas.onpointermove = wipe.onpointermove = (event) => {
      if (!this.#pointers.has(event.pointerId)) return;
      const before = this.#gesture;
      this.#pointers.set(event.pointerId, offset(event));
      const after = this.#gesture;
      if (this.#toolActive) this.#tool.extend(point(event));
      else if (event.target === wipe && this.#pointers.size === 1) this.#setWipe(0.5 + after.x / stage.clientWidth);
      else this.#move(this.#zoom * (before.spread ? after.spread / before.spread : 1), before, after);
      this.redraw();
    };
    stage.onpointercancel = () => this.#cancelTool();
    stage.onlostpointercapture = (event) => {
      this.#pointers.delete(event.pointerId);
      if (this.#toolActive) this.#tool.finish();
      this.#toolActive = false;
    };
  }

  /** The midpoint of the first two pointers, and the distance between them. */
  get #gesture() {
    const [one, other = one] = this.#pointers.values();
    return { x: (one.x + other.x) / 2, y: (one.y + other.y) / 2, spread: Math.hypot(one.x - other.x, one.y - other.y) };
  }

  #cancelTool() {
    if (this.#toolActive) this.#tool.cancel();
    this.#toolActive = false;
    this.redraw();
  }

  #setWipe(share) {
    this.#wipe = clamp(share, 0, 1);
    this.redraw();
  }

  // Drawing

  #draw() {
    const { stage, canvas } = this.#ui;
    const context = canvas.getContext("2d");
    canvas.width = Math.round(stage.clientWidth * devicePixelRatio);
    canvas.height = Math.round(stage.clientHeight * devicePixelRatio);
    this.#drawControls();
    if (!canvas.width || !canvas.height) return;

    const whole = { left: 0, top: 0, right: this.#size.width, bottom: this.#size.height };
    const [first, second] = this.#sides;
    this.#clip(context, whole);
    this.#drawSide(context, this.#mode === "flip" ? this.#sides[this.#front] : second);
    if (this.#mode === "difference") this.#drawDifference(context, first);
    if (this.#mode === "wipe") {
      context.save();
      this.#clip(context, { ...whole, right: this.#wipeX });
      this.#drawSide(context, first);
      context.restore();
    }
    this.#usePictureCoordinates(context);
    this.#tool?.draw(context);
  }

  #drawControls() {
    const { wipe, zoom, gain, captions, toolbar } = this.#ui;
    [wipe.hidden, gain.hidden] = [this.#mode !== "wipe", this.#mode !== "difference"];
    wipe.style.left = `${100 * this.#wipe}%`;
    wipe.ariaValueNow = Math.round(100 * this.#wipe);
    zoom.textContent = `${Math.round(100 * this.#zoom)}%`;
    for (const button of toolbar.firstElementChild.children) button.ariaPressed = button.name === this.#mode;
    for (const [index, caption] of [...captions.children].entries()) {
      caption.classList.toggle("behind", this.#mode === "flip" && index !== this.#front);
    }
  }

  #drawSide(context, { pieces }) {
    for (const { image, place, used = place } of pieces) {
      context.save();
      this.#clip(context, used);
      context.fillStyle = BACKDROP; // Or an earlier piece would show through a transparent one.
      context.fillRect(0, 0, context.canvas.width, context.canvas.height);
      this.#usePictureCoordinates(context);
      Object.assign(context, { imageSmoothingEnabled: this.#zoom < 1, imageSmoothingQuality: "medium" });
      context.drawImage(image, place.left, place.top, place.right - place.left, place.bottom - place.top);
      context.restore();
    }
  }

  #drawDifference(context, side) {
    const { width, height } = context.canvas;
    Object.assign(this.#scratch.canvas, { width, height });
    this.#drawSide(this.#scratch, side);
    context.globalCompositeOperation = "difference";
    context.drawImage(this.#scratch.canvas, 0, 0);
    context.globalCompositeOperation = "lighter"; // Adding the canvas to itself doubles it.
    for (let gain = 1; gain < this.#ui.gain.value; gain *= 2) context.drawImage(context.canvas, 0, 0);
    context.globalCompositeOperation = "source-over";
  }

  /** Clips to whole device pixels, so that neighbouring pieces meet without a seam. */
  #clip(context, rectangle) {
    const [left, top, right, bottom] = Object.values(this.#onStage(rectangle)).map((edge) =>
      Math.round(edge * devicePixelRatio),
    );
    context.beginPath();
    context.rect(left, top, right - left, bottom - top);
    context.clip();
  }

  #usePictureCoordinates(context) {
    const [{ x, y }, scale] = [this.#origin, this.#zoom * devicePixelRatio];
    context.setTransform(scale, 0, 0, scale, x * devicePixelRatio, y * devicePixelRatio);
  }
}
