// The drawn graph: clicks, keys, the highlight around the selection, and keeping its place.

import { all, one, targeted } from "./dom.js";
import { Viewport } from "./viewport.js";

/** @typedef {{svg: string, width: number, height: number, scene: number}} Picture */
/** @typedef {{selected: number | null, focus: number | null, count: number}} Cursor Each new `count` shows `focus`. */
/** @typedef {(name: string, value?: unknown) => void} Act */

/** @type {(element: HTMLElement | null, key: string) => string[]} */
const listed = (element, key) => element?.dataset[key]?.split(" ").filter(Boolean) ?? [];

export class Canvas {
  /** @type {Picture | null} */ #picture = null;
  /** @type {Cursor} */ #cursor = { selected: null, focus: null, count: 0 };
  /** The item that stays where it is when the picture changes. @type {number | null} */ #pivot = null;
  /** What a double click is about, since its first half may move the picture. @type {number | null} */ #clicked = null;
  #width = 0;

  /** @param {HTMLElement} element @param {Act} act */
  constructor(element, act) {
    this.element = element;
    this.act = act;
    this.viewport = new Viewport(element);
    const { surface } = this.viewport;
    surface.addEventListener("click", (event) => this.viewport.dragged || this.#click(event));
    element.addEventListener("keydown", (event) => event.target === element && this.#key(event) && event.preventDefault());
    one(element, ".gl-zoom-in").onclick = () => this.viewport.zoom(1.3);
    one(element, ".gl-zoom-out").onclick = () => this.viewport.zoom(1 / 1.3);
    one(element, ".gl-fit").onclick = () => this.viewport.fit();
    this.resizing = new ResizeObserver(() => this.#resized());
    this.resizing.observe(element);
  }

  /** @param {Picture} picture @param {Cursor} cursor */
  show(picture, cursor) {
    const isMoved = cursor.count !== this.#cursor.count;
    this.#cursor = cursor;
    if (this.#width && this.#width !== this.element.clientWidth) this.#resized(); // The inspector has come or gone.
    if (picture.svg !== this.#picture?.svg) this.#draw(picture);
    this.#highlight();
    const focus = isMoved && this.#width && this.#find(cursor.focus);
    if (focus) this.viewport.reveal(focus);
  }

  /** @param {number | null} id */
  #find(id) {
    return /** @type {HTMLElement | null} */ (this.viewport.world.querySelector(`[data-item="${id}"]`));
  }

  /** The middle of an item's top edge, whether it is open or closed. @param {number | null} id */
  #top(id) {
    const element = this.#find(id);
    const area = element && this.viewport.areaOf(element.matches(".gl-header") ? (element.parentElement ?? element) : element);
    return area && { x: area.x + area.width / 2, y: area.y };
  }

  /** @param {Picture} picture */
  #draw(picture) {
    const { viewport } = this;
    const [old, pivot] = [this.#picture, this.#pivot ?? this.#cursor.selected];
    const before = old?.scene === picture.scene ? this.#top(pivot) : null;
    viewport.world.innerHTML = picture.svg;
    viewport.size = this.#picture = picture;
    this.#pivot = null;
    if (!this.#width) return;
    this.#fitText();
    const after = before && this.#top(pivot);
    const { x, y, scale } = viewport;
    if (before && after) viewport.move(x + (before.x - after.x) * scale, y + (before.y - after.y) * scale, scale);
    else if (!old || viewport.isUntouched) viewport.start();
    else viewport.move(x + ((old.width - picture.width) * scale) / 2, y < 0 ? (y * picture.height) / old.height : y, scale);
    viewport.drawMap();
  }

  #resized() {
    const { viewport } = this;
    const [before, width] = [this.#width, this.element.clientWidth];
    if (!width || !this.#picture) return;
    this.#width = width;
    const keepsPlace = before && this.#cursor.selected !== null;
    if (viewport.isUntouched && !keepsPlace) viewport.start();
    else viewport.move(viewport.x + (width - before) / 2, viewport.y, viewport.scale);
    const focus = this.#find(this.#cursor.selected ?? (viewport.isUntouched ? this.#cursor.focus : null));
    if (focus && (viewport.isUntouched || width < before)) viewport.reveal(focus, false);
    if (before) return;
    this.#fitText();
    viewport.drawMap();
  }

  /** Boxes are sized without knowing the font, so text that is wider in this one is squeezed. */
  #fitText() {
    const texts = /** @type {SVGTextElement[]} */ ([...this.viewport.world.querySelectorAll("text[data-room]")]);
    for (const text of texts.filter((text) => text.getComputedTextLength() > Number(text.dataset.room))) {
      text.setAttribute("textLength", text.dataset.room ?? "");
      text.setAttribute("lengthAdjust", "spacingAndGlyphs");
    }
  }

  #highlight() {
    const { world } = this.viewport;
    const selected = this.#find(this.#cursor.selected);
    const [reads, makes] = [new Set(listed(selected, "reads")), new Set(listed(selected, "makes"))];
    for (const card of all(world, "[data-item]")) {
      const isOther = card !== selected && card.matches(".gl-card");
      card.classList.toggle("gl-selected", card === selected);
      card.classList.toggle("gl-producer", isOther && listed(card, "makes").some((wire) => reads.has(wire)));
      card.classList.toggle("gl-consumer", isOther && listed(card, "reads").some((wire) => makes.has(wire)));
    }
    for (const edge of all(world, ".gl-edge")) {
      const head = edge.dataset.head ? one(world, `[data-item="${edge.dataset.head}"]`) : null;
      const leadsHere = !head || head === selected || (head.matches(".gl-header") && !!head.parentElement?.contains(selected));
      edge.classList.toggle("gl-lit", listed(edge, "wires").some((wire) => makes.has(wire) || (leadsHere && reads.has(wire))));
    }
  }

  /** @param {number | null} id */
  #select(id) {
    this.#cursor = { ...this.#cursor, selected: id };
    this.#highlight();
    this.act("select", id);
  }

  /** @param {string} name @param {number} id @param {unknown} value */
  #rearrange(name, id, value = id) {
    this.#pivot = id;
    this.viewport.isUntouched = false;
    this.act(name, value);
  }

  /** @param {MouseEvent} event */
  #click(event) {
    const item = targeted(event, "[data-item]");
    const id = Number(item?.dataset.item);
    const turn = targeted(event, "[data-turn]");
    const clicked = this.#clicked;
    this.#clicked = null;
    if (item && turn) this.#rearrange("turn", id, [id, Number(turn.dataset.turn)]);
    else if (event.detail > 1) clicked !== null && this.#find(clicked)?.querySelector(".gl-group") && this.#rearrange("toggle", clicked);
    else if (targeted(event, ".gl-breakpoint")) this.act("break", id);
    else if (item && targeted(event, ".gl-group")) this.#rearrange("toggle", id);
    else this.#select((this.#clicked = item ? id : null));
  }

  /** Whether the key meant something. @param {KeyboardEvent} event */
  #key({ key, shiftKey, ctrlKey, metaKey, altKey }) {
    const { viewport } = this;
    const { selected } = this.#cursor;
    const way = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] }[key];
    if (ctrlKey || metaKey || altKey) return false;
    if (way && shiftKey) viewport.pan(-60 * way[0], -60 * way[1]);
    else if (way) this.#walk(way[0], way[1]);
    else if (key === "Enter" && selected !== null && !shiftKey) this.#rearrange("toggle", selected);
    else if (key === "Escape") this.#select(null);
    else if (key === "+" || key === "=" || key === "-") viewport.zoom(key === "-" ? 1 / 1.3 : 1.3);
    else if (key === "f") viewport.fit();
    else return false;
    return true;
  }

  /** Select the nearest item in a direction, and by preference one that is wired to this one. @type {(dx: number, dy: number) => void} */
  #walk(dx, dy) {
    const { viewport } = this;
    const selected = this.#find(this.#cursor.selected);
    const from = selected ? viewport.areaOf(selected) : null;
    const cost = (/** @type {HTMLElement} */ item) => {
      const to = viewport.areaOf(item);
      if (!from) return to.y;
      const [x, y] = [to.x + to.width / 2 - from.x - from.width / 2, to.y + to.height / 2 - from.y - from.height / 2];
      const [ahead, aside] = [x * dx + y * dy, Math.abs(x * dy + y * dx)];
      return ahead < 8 ? Infinity : (ahead + 2 * aside) / (dy && item.matches(".gl-producer, .gl-consumer") ? 8 : 1);
    };
    const costs = all(viewport.world, "[data-item]").map((item) => ({ item, cost: cost(item) }));
    const [best] = costs.filter(({ cost }) => cost < Infinity).sort((a, b) => a.cost - b.cost);
    if (!best) return;
    this.#select(Number(best.item.dataset.item));
    viewport.reveal(best.item);
  }
}
