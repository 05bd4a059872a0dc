// Painting where the strength differs: the viewer's tool, and the α-map that its strokes make.
//
// A stroke is {points, width, erases}, in the viewer's pixels. Strokes are kept and not their pixels, so that the map
// of any part can be drawn at its own resolution.

import { area, height, scaled, width } from "./rectangles.js";

// A hard edge would show as a seam. The map fades outside a stroke, so that all under the brush has the full strength.
const FEATHER = 0.4; // Of the stroke's width.
const FEATHER_STEPS = 12;
const MAX_MAP_PIXELS = 16_000_000; // Safari's limit for a canvas. The server stretches a smaller map.

export class Painting {
  #history = [[]]; // The list of strokes after each change.
  #unfinished = null;
  #overlay = document.createElement("canvas").getContext("2d");
  #brush;
  #onChange;

  /** `brush()` gives {width, erases}, with the width in pixels of the screen. */
  constructor(brush, onChange) {
    [this.#brush, this.#onChange] = [brush, onChange];
  }

  /** A list that is never changed afterwards. */
  get strokes() {
    return this.#history.at(-1);
  }

  get canUndo() {
    return this.#history.length > 1;
  }

  undo() {
    if (this.canUndo) this.#history.pop();
    this.#onChange();
  }

  clear() {
    this.#history.push([]);
    this.#onChange();
  }

  start(point, zoom) {
    const { width, erases } = this.#brush();
    this.#unfinished = { points: [point], width: width / zoom, erases };
  }

  extend(point) {
    this.#unfinished.points.push(point);
  }

  finish() {
    if (this.strokes.length || !this.#unfinished.erases) this.#history.push([...this.strokes, this.#unfinished]);
    this.#unfinished = null;
    this.#onChange();
  }

  cancel() {
    this.#unfinished = null;
  }

  /** Tints what is painted. */
  draw(context) {
    const overlay = this.#overlay;
    Object.assign(overlay.canvas, { width: context.canvas.width, height: context.canvas.height });
    overlay.setTransform(context.getTransform());
    for (const stroke of [...this.strokes, this.#unfinished].filter(Boolean)) {
      overlay.globalCompositeOperation = stroke.erases ? "destination-out" : "source-over";
      trace(overlay, stroke.points, stroke.width, "#00b7ff");
    }
    context.resetTransform();
    context.globalAlpha = 0.35;
    context.drawImage(overlay.canvas, 0, 0);
  }
}

/** A PNG of the rectangle `place` in a photo that the viewer shows enlarged by `scale`: white where it is painted. */
export function alphaMap(strokes, place, scale) {
  const shrink = Math.min(Math.sqrt(MAX_MAP_PIXELS / area(place)), 1);
  const canvas = new OffscreenCanvas(Math.ceil(width(place) * shrink), Math.ceil(height(place) * shrink));
  const context = canvas.getContext("2d", { alpha: false });
  const shown = scaled(place, scale);
  context.scale(canvas.width / width(shown), canvas.height / height(shown));
  context.translate(-shown.left, -shown.top);
  for (const { points, width, erases } of strokes) {
    context.globalCompositeOperation = erases ? "darken" : "lighten";
    for (let step = 1; step <= FEATHER_STEPS; step++) {
      const share = step / FEATHER_STEPS;
      const grey = Math.round(255 * (erases ? 1 - share : share));
      // One pixel more, since the pixels on a line's edge are only partly covered.
      trace(context, points, width * (1 + FEATHER * (1 - share)) + scale / shrink, `rgb(${grey} ${grey} ${grey})`);
    }
  }
  return canvas.convertToBlob();
}

function trace(context, points, lineWidth, strokeStyle) {
  Object.assign(context, { lineWidth, strokeStyle, lineCap: "round", lineJoin: "round" });
  context.beginPath();
  context.moveTo(points[0].x + 0.01, points[0].y); // A line of no length would not be drawn.
  for (const { x, y } of points) context.lineTo(x, y);
  context.stroke();
}
