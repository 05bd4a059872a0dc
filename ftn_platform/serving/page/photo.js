// An open photo, and its preview: the model's output for the parts that have been in view.
//
// The browser cuts out each part, so the work follows the size of the view, and any replica can do it.
// Rectangles are in the photo's own pixels, except those of the viewer, which counts the output's.

import { area, bounds, difference, grown, height, intersection, key, scaled, tiles, width } from "./rectangles.js";
import { Upload, json } from "./server.js";

// A view of more output pixels than this is processed in tiles, so that the first of them comes soon.
const MAX_PIXELS_AT_ONCE = 1_200_000;
const TILE = 768;

export class Photo {
  #upload;
  #original;
  #pieces = []; // {image, place, used, strength, version}
  #crops = { view: null, uploads: new Map() };
  #inspection = null;

  /** Rejects with the server's reason if it would refuse the file. */
  static async open(file, model) {
    if (file.size > model.limits.max_megabytes * 1e6) {
      throw new Error(`It is over the server's limit of ${model.limits.max_megabytes} MB.`);
    }
    const photo = new Photo();
    photo.#upload = new Upload(file);
    const { format, width, height } = await photo.inspect(model);
    // Browsers cannot read TIFF, and differ from the server on the orientation and gamma of all but JPEG.
    photo.#original = await createImageBitmap(format === "jpeg" ? file : (await photo.#upload.post("decode")).body);
    return Object.assign(photo, {
      name: file.name,
      scale: model.scale,
      whole: { left: 0, top: 0, right: width, bottom: height },
    });
  }

  /** The server's description of the whole photo, with the level that this version of the model finds in it. */
  inspect({ version }) {
    if (this.#inspection?.version !== version) {
      this.#inspection = { version, answer: this.#upload.post("inspect").then(json) };
      this.#inspection.answer.catch(() => (this.#inspection = null));
    }
    return this.#inspection.answer;
  }

  get isLarge() {
    return this.#isTooLarge(this.whole);
  }

  /** The photo as the viewer's pieces. */
  get before() {
    return [{ image: this.#original, place: scaled(this.whole, this.scale) }];
  }

  /** The preview as the viewer's pieces. The photo shows where there is none yet. */
  get after() {
    const enlarged = ({ image, place, used }) => ({
      image,
      place: scaled(place, this.scale),
      used: scaled(used, this.scale),
    });
    return [...this.before, ...this.#pieces.map(enlarged)];
  }

  /** The share of the viewer's rectangle that is done at this strength, and the model versions that did it. */
  progress(visible, strength) {
    const view = this.#inPhoto(visible);
    const missing = this.#missing(view, strength).reduce((sum, part) => sum + area(part), 0);
    const inView = this.#pieces.filter(({ used }) => area(intersection(used, view)));
    return { done: 1 - missing / (area(view) || 1), versions: [...new Set(inView.map(({ version }) => version))] };
  }

  /** Processes the next missing part of `visible`, of which there must be one. Those in `uncovered` come first. */
  async extendPreview({ visible, uncovered }, strength, cropping) {
    const view = this.#inPhoto(visible);
    const used = this.#nextPart(view, this.#inPhoto(uncovered), strength, cropping);
    const place = intersection(grown(used, cropping.margin, cropping.multiple), this.whole);
    const reply = await strength.apply(await this.#crop(place, view), place);
    const piece = {
      image: await createImageBitmap(reply.body),
      place,
      used,
      strength,
      version: reply.headers.get("X-Model-Version"),
    };

    // A piece at an earlier strength stays only for as long as it fills a gap in the view.
    const current = cropping.exact ? [...this.#pieces.filter((old) => old.strength === strength), piece] : [piece];
    const gaps = difference(
      view,
      current.map(({ used }) => used),
    );
    const fillsGap = (old) => old.strength !== strength && gaps.some((gap) => area(intersection(gap, old.used)));
    const kept = [...this.#pieces.filter(fillsGap), ...current];
    for (const old of this.#pieces) if (!kept.includes(old)) old.image.close();
    this.#pieces = kept;
  }

  /** The output at full size, made from the file itself. */
  async render(strength) {
    return (await strength.apply(this.#upload, this.whole)).body;
  }

  #nextPart(view, uncovered, strength, { exact }) {
    // Parts would not match each other if the model looks at its whole input.
    if (!exact) return this.#isTooLarge(view) ? this.whole : view;
    const target = this.#missing(uncovered, strength).length ? uncovered : view;
    const missing = bounds(this.#missing(target, strength));
    if (!this.#isTooLarge(missing)) return missing;
    const byTile = tiles(target, Math.ceil(TILE / this.scale)).map((tile) => this.#missing(tile, strength));
    return bounds(byTile.find((parts) => parts.length));
  }

  /** The upload of a part. Those of the current view are kept, so that moving the slider sends no image. */
  async #crop(place, view) {
    if (key(place) === key(this.whole)) return this.#upload;
    if (this.#crops.view !== key(view)) this.#crops = { view: key(view), uploads: new Map() };
    const { uploads } = this.#crops;
    if (!uploads.has(key(place))) {
      const canvas = new OffscreenCanvas(width(place), height(place));
      canvas.getContext("2d").drawImage(this.#original, -place.left, -place.top);
      uploads.set(key(place), new Upload(await canvas.convertToBlob()));
    }
    return uploads.get(key(place));
  }

  #missing(rectangle, strength) {
    return difference(
      rectangle,
      this.#pieces.filter((piece) => piece.strength === strength).map(({ used }) => used),
    );
  }

  #inPhoto(visible) {
    return intersection(scaled(visible, 1 / this.scale), this.whole);
  }

  #isTooLarge(rectangle) {
    return area(rectangle) * this.scale ** 2 > MAX_PIXELS_AT_ONCE;
  }
}
