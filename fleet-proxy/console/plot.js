// A plan of places and robots, seen from above, with x to the right and y upward.

import { el, fill, svg } from "./dom.js";
import { plain, shortened } from "./text.js";

/** @import { Place } from "./types.js" */

/**
 * `null` breaks a trail.
 * @typedef {{x: number, y: number}} Point
 * @typedef {Point & {name: string, yaw?: number, trail: (Point | null)[], note: string, className: string}} Marker
 */

/** The least width and height of a plan, in metres. */
const LEAST_SPAN = 2;
const MARGIN = 26;
/** With more places, their names would cover each other. They then show on hover. */
const MAX_LABELS = 40;

export class Plot {
  #places = svg("g");
  #markers = svg("g", { class: "markers" });
  #scale = svg("g", { class: "scale" });
  /** @type {[number, number, number, number] | null} */
  #extent = null;
  #drawn = "";

  /**
   * @param {string} title
   * @param {Place[]} places
   * @param {(place: Place) => void} [onChoose]
   */
  constructor(title, places, onChoose) {
    this.places = places;
    this.onChoose = onChoose;
    this.width = places.length > 0 ? 480 : 280;
    this.height = places.length > 0 ? 400 : 220;
    const viewBox = `0 0 ${this.width} ${this.height}`;
    const plan = svg("svg", { viewBox, role: "group", "aria-label": title }, this.#places, this.#scale, this.#markers);
    const className = `plot box ${places.length > 0 ? "site" : ""}`;
    this.element = el("figure", { className }, el("figcaption", {}, plain(title)), plan);
  }

  /**
   * @param {Marker[]} markers
   * @param {Point[]} [others] More points that the plan must hold.
   */
  draw(markers, others = []) {
    const drawn = JSON.stringify(markers.map(({ trail, ...marker }) => [marker, trail.length]));
    if (drawn === this.#drawn) return;
    this.#drawn = drawn;
    this.#fit([...markers, ...markers.flatMap(({ trail }) => trail.filter((point) => point !== null)), ...others]);
    fill(this.#markers, ...markers.map((marker) => this.#markerView(marker)));
  }

  /**
   * The plan only ever grows, and by more than it must, so that places seldom move.
   * @param {Point[]} points
   */
  #fit(points) {
    const [left, bottom, right, top] = this.#extent ?? [Infinity, Infinity, -Infinity, -Infinity];
    if (this.#extent && points.every(({ x, y }) => left <= x && x <= right && bottom <= y && y <= top)) return;
    const corners = this.places.flatMap(({ pose, bounds }) => [
      { x: bounds?.[0] ?? pose.x_m, y: bounds?.[1] ?? pose.y_m },
      { x: bounds?.[2] ?? pose.x_m, y: bounds?.[3] ?? pose.y_m },
    ]);
    /** @type {(values: number[]) => [number, number]} */
    const range = (values) => {
      const [least, most] = [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
      const slack = Math.max((LEAST_SPAN - (most - least)) / 2, this.#extent ? (most - least) / 8 : 0);
      return [least - slack, most + slack];
    };
    const all = [...points, ...corners];
    if (all.length === 0) return;
    const [[x1, x2], [y1, y2]] = [range(all.map(({ x }) => x)), range(all.map(({ y }) => y))];
    this.#extent = [x1, y1, x2, y2];
    // Small places come last, so that they lie on the rooms around them.
    const area = (/** @type {Place} */ { bounds: [a, b, c, d] = [0, 0, 0, 0] }) => Math.abs((c - a) * (d - b));
    fill(this.#places, ...this.places.toSorted((a, b) => area(b) - area(a)).map((place) => this.#placeView(place)));
    const metres = 10 ** Math.floor(Math.log10(this.width / 4 / this.#pixelsPerMetre));
    const bar = svg("path", { d: `M8 ${this.height - 10}v4h${metres * this.#pixelsPerMetre}v-4` });
    fill(this.#scale, bar, svg("text", { x: 14 + metres * this.#pixelsPerMetre, y: this.height - 4 }, `${metres} m`));
  }

  get #pixelsPerMetre() {
    const [left, bottom, right, top] = this.#extent ?? [0, 0, 1, 1];
    return Math.min((this.width - 2 * MARGIN) / (right - left), (this.height - 2 * MARGIN) / (top - bottom));
  }

  /** @type {(x: number, y: number) => [number, number]} */
  #pixel(x, y) {
    const [[left, bottom, right, top], scale] = [this.#extent ?? [0, 0, 1, 1], this.#pixelsPerMetre];
    const [across, down] = [(x - (left + right) / 2) * scale, ((bottom + top) / 2 - y) * scale];
    return [Math.round(this.width / 2 + across), Math.round(this.height / 2 + down)];
  }

  /** @param {Place} place */
  #placeView(place) {
    const { name, pose, bounds } = place;
    const [x, y] = this.#pixel(pose.x_m, pose.y_m);
    const [[x1, y1], [x2, y2]] = bounds
      ? [this.#pixel(bounds[0], bounds[1]), this.#pixel(bounds[2], bounds[3])]
      : [
          [x, y],
          [x, y],
        ];
    const box = { x: Math.min(x1, x2), y: Math.min(y1, y2), width: Math.abs(x2 - x1), height: Math.abs(y2 - y1) };
    const isFew = this.places.length <= MAX_LABELS;
    const label = bounds ? { x: box.x + 6, y: box.y + 16 } : { x: x + 8, y: y - 8 };
    const view = svg(
      "g",
      { class: "place", "data-id": place.id },
      svg("title", {}, plain(name)),
      bounds && svg("rect", box),
      svg("circle", { cx: x, cy: y, r: bounds ? 3 : 6 }),
      isFew && svg("text", label, plain(shortened(name, 30))),
    );
    if (!this.onChoose) return view;
    Object.assign(view, { role: "button", ariaLabel: name, tabIndex: isFew ? 0 : -1 });
    view.onclick = () => this.onChoose?.(place);
    view.onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      this.onChoose?.(place);
    };
    return view;
  }

  /** @param {Marker} marker */
  #markerView({ name, x, y, yaw, trail, note, className }) {
    const [across, down] = this.#pixel(x, y);
    const steps = [...trail, { x, y }].map((point, index, all) =>
      point ? `${all[index - 1] ? "L" : "M"}${this.#pixel(point.x, point.y).join(" ")}` : "",
    );
    const transform = `translate(${across} ${down}) rotate(${-(yaw ?? 0)})`;
    const shape = yaw === undefined ? "M-7 0a7 7 0 1 0 14 0a7 7 0 1 0-14 0" : "M12 0L-8 8L-4 0L-8-8Z";
    const heading = yaw === undefined ? "" : `, heading ${Math.round(yaw)}°`;
    const said = `${name} at ${x.toFixed(1)}, ${y.toFixed(1)} m${heading}${note && `, ${note}`}`;
    const label = { x: Math.min(Math.max(across, this.width / 4), (this.width * 3) / 4), y: down + 24 };
    return svg(
      "g",
      { class: `marker ${className}`, role: "img", "aria-label": said },
      svg("path", { class: "trail", d: steps.join("") }),
      svg("path", { class: "body", d: shape, transform }),
      svg("text", this.places.length > 0 ? { x: across, y: down + 24 } : label, `${name}${note && ` (${note})`}`),
    );
  }
}
