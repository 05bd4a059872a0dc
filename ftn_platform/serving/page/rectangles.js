// Rectangles of whole pixels: {left, top, right, bottom}, where the last two are exclusive.

export const width = ({ left, right }) => Math.max(right - left, 0);
export const height = ({ top, bottom }) => Math.max(bottom - top, 0);
export const area = (rectangle) => width(rectangle) * height(rectangle);
export const key = ({ left, top, right, bottom }) => `${left},${top},${right},${bottom}`;

function combined(rectangles, start, end) {
  const edge = (name, choose) => choose(...rectangles.map((rectangle) => rectangle[name]));
  return { left: edge("left", start), top: edge("top", start), right: edge("right", end), bottom: edge("bottom", end) };
}

export const intersection = (...rectangles) => combined(rectangles, Math.max, Math.min);
export const bounds = (rectangles) => combined(rectangles, Math.min, Math.max);

/** Each edge times `factor`, rounded outwards. */
export function scaled({ left, top, right, bottom }, factor) {
  const [down, up] = [Math.floor, Math.ceil].map((round) => (edge) => round(edge * factor));
  return { left: down(left), top: down(top), right: up(right), bottom: up(bottom) };
}

/** With at least `margin` more on every side, and its edges on multiples of `multiple`. */
export function grown({ left, top, right, bottom }, margin, multiple) {
  const down = (edge) => Math.floor((edge - margin) / multiple) * multiple;
  const up = (edge) => Math.ceil((edge + margin) / multiple) * multiple;
  return { left: down(left), top: down(top), right: up(right), bottom: up(bottom) };
}

/** What is left of `rectangle` outside all the `holes`, as rectangles that do not overlap. */
export function difference(rectangle, holes) {
  const without = (part, hole) => {
    const cut = intersection(part, hole);
    if (!area(cut)) return [part];
    const beside = [
      { ...cut, left: part.left, right: cut.left },
      { ...cut, left: cut.right, right: part.right },
    ];
    return [{ ...part, bottom: cut.top }, { ...part, top: cut.bottom }, ...beside].filter(area);
  };
  return holes.reduce((parts, hole) => parts.flatMap((part) => without(part, hole)), [rectangle].filter(area));
}

/** Squares that cover `rectangle` and are cut to it, from the one at its centre outwards. */
export function tiles(rectangle, side) {
  const steps = (length) => {
    const last = Math.ceil((length - side) / 2 / side);
    return Array.from({ length: 2 * last + 1 }, (_, index) => (index - last) * side);
  };
  const left = rectangle.left + Math.floor((width(rectangle) - side) / 2);
  const top = rectangle.top + Math.floor((height(rectangle) - side) / 2);
  return steps(width(rectangle))
    .flatMap((x) => steps(height(rectangle)).map((y) => [x, y]))
    .sort((one, other) => Math.hypot(...one) - Math.hypot(...other))
    .map(([x, y]) =>
      intersection(rectangle, { left: left + x, top: top + y, right: left + x + side, bottom: top + y + side }),
    )
    .filter(area);
}
