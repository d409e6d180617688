// The workbench in a saved page, where every answer was worked out ahead.

import { assemble } from "./assemble.js";
import { all, one } from "./dom.js";
import { Workbench } from "./workbench.js";

/**
 * @typedef {object} Scene Its arrays are indexed by item.
 * @property {(number | null)[]} parents
 * @property {string[]} kinds
 * @property {(number | null)[]} things the number of a node or an input
 * @property {([string, number] | string)[]} details the key of its inspectors and the tensor to start with, or a group's own inspector
 * @property {[number, string, string, string][]} searchable each item's id, text, name and title
 * @property {number[]} opened
 */
/**
 * @typedef {object} Sheet A view with one choice of its options.
 * @property {Record<string, unknown>} options
 * @property {number} scene
 * @property {Record<string, string>} regions
 * @property {Record<number, import("./assemble.js").Level>} levels
 * @property {number | null} focus
 */
/** @typedef {{sheets: Sheet[], scenes: Scene[], inspectors: Record<string, Record<number, string>>, files: Record<string, [string, string]>}} Saved */

class Page {
  /** @type {import("./canvas.js").Cursor} */ cursor = { selected: null, focus: null, count: 0 };
  query = "";
  shownHits = 40;
  /** The one that was chosen among the selected node's tensors. @type {number | null} */ tensor = null;

  /** @param {HTMLElement} root @param {Saved} saved */
  constructor(root, saved) {
    this.saved = saved;
    this.sheet = saved.sheets[0];
    this.openings = saved.scenes.map((scene) => new Set(scene.opened));
    this.workbench = new Workbench(root, (name, value) => this.act(name, value));
    this.reveal(this.sheet.focus);
    this.show();
  }

  get scene() {
    return this.saved.scenes[this.sheet.scene];
  }

  get opened() {
    return this.openings[this.sheet.scene];
  }

  get detail() {
    return this.cursor.selected === null ? "" : this.scene.details[this.cursor.selected];
  }

  /** The selection's, by tensor. @returns {Record<number, string>} */
  get inspectors() {
    return typeof this.detail === "string" ? {} : this.saved.inspectors[this.detail[0]];
  }

  /** @param {string} name @param {any} value */
  act(name, value) {
    if (name === "select") [this.cursor, this.tensor] = [{ ...this.cursor, selected: value }, null];
    else if (name === "set" && "tensor" in value) this.tensor = this.inspectors[value.tensor] ? value.tensor : this.tensor;
    else if (name === "toggle") this.opened.delete(value) || this.opened.add(value);
    else if (name === "turn") this.turn(value[0], value[1]);
    else if (name === "search") this.query = value;
    else if (name === "find") this.reveal(this.hits(value)[0]?.[0] ?? null);
    else if (name === "reveal") this.reveal(value);
    else if (name === "visit") this.visit(value[0], value[2].tensor);
    else if (name === "more") this.shownHits += 500;
    else if (name === "set") this.change(value);
    else if (name === "export") this.workbench.offer(...this.saved.files[value]);
    this.show();
  }

  /** @param {Record<string, unknown>} options */
  sheetWith(options) {
    return this.saved.sheets.find((sheet) =>
      Object.entries({ view: this.sheet.options.view, ...options }).every(([key, value]) => sheet.options[key] === value),
    );
  }

  /** @param {Record<string, unknown>} options */
  change(options) {
    const { detail } = this;
    const thing = this.scene.things[this.cursor.selected ?? 0];
    this.sheet = this.sheetWith(options) ?? this.sheet;
    const same = this.scene.details.findIndex((other) => String(other) === String(detail));
    this.reveal(thing === null ? this.sheet.focus : same < 0 ? this.scene.things.indexOf(thing) : same);
  }

  /** @param {number} repeat */
  members(repeat) {
    return this.scene.parents.flatMap((parent, id) => (parent === repeat ? [id] : []));
  }

  /** @param {number} repeat @param {number} step */
  turn(repeat, step) {
    const members = this.members(repeat);
    const index = Math.max(members.findIndex((id) => this.opened.has(id)), 0);
    const [old, fresh] = [members[index], members.at((index + step) % members.length) ?? repeat];
    for (let offset = 1; offset < members[1] - members[0]; offset++) {
      if (this.opened.has(old + offset)) this.opened.add(fresh + offset);
    }
    this.opened.delete(old);
    this.opened.add(fresh);
    const offset = (this.cursor.selected ?? -1) - old;
    if (offset >= 0 && offset < members[1] - members[0]) this.cursor = { ...this.cursor, selected: fresh + offset };
  }

  /** @param {number | null} id */
  reveal(id) {
    const { parents, kinds } = this.scene;
    const selected = id === null || id < 0 ? null : id;
    for (let inner = selected ?? 0, group = parents[inner]; group !== null; inner = group, group = parents[group]) {
      if (kinds[group] === "repeat") for (const member of this.members(group)) this.opened.delete(member);
      if (kinds[group] === "repeat") this.opened.add(inner);
      this.opened.add(group);
    }
    this.tensor = null;
    this.cursor = { selected, focus: selected, count: this.cursor.count + 1 };
  }

  /** @param {number} thing @param {number} tensor */
  visit(thing, tensor) {
    this.reveal(this.scene.things.indexOf(thing));
    if (this.inspectors[tensor]) this.tensor = tensor;
  }

  /** @param {string} query */
  hits(query) {
    const words = query.toLowerCase().split(/\s+/).filter(Boolean);
    const hits = words.length ? this.scene.searchable.filter(([, text]) => words.every((word) => text.includes(word))) : [];
    const isExact = (/** @type {string} */ name) => Number(name.toLowerCase() === query.trim().toLowerCase());
    return hits.sort((a, b) => isExact(b[2]) - isExact(a[2]));
  }

  /** @param {number} id @returns {import("./assemble.js").Box} */
  draw(id) {
    const kind = this.scene.kinds[id];
    const members = kind === "repeat" ? this.members(id) : [id];
    const level = this.sheet.levels[members.find((member) => this.opened.has(member)) ?? members[0]];
    const opened = (/** @type {number} */ child) => (this.opened.has(child) && this.scene.parents[child + 1] === child ? this.draw(child) : null);
    return assemble(level, opened, `gl-open gl-open-${kind}`);
  }

  show() {
    const { root } = this.workbench;
    const { detail } = this;
    const inspector = typeof detail === "string" ? detail : this.inspectors[this.tensor ?? detail[1]];
    const regions = { ...this.sheet.regions, inspector, hits: hitList(this.hits(this.query), this.query, this.shownHits) };
    this.workbench.show({ picture: { ...this.draw(0), scene: this.sheet.scene }, cursor: this.cursor, regions });
    for (const control of all(root, "[name], .gl-live, [data-act=set]")) {
      const options = control.dataset.act === "set" && JSON.parse(control.dataset.value ?? "{}");
      const isSaved = options && ("tensor" in options ? this.inspectors[options.tensor] : this.sheetWith(options));
      control.toggleAttribute("disabled", !isSaved);
    }
  }
}

/** @type {(hits: Scene["searchable"], query: string, shown: number) => string} */
function hitList(hits, query, shown) {
  const text = (/** @type {string} */ content) => Object.assign(document.createElement("p"), { textContent: content }).innerHTML;
  const rows = hits.slice(0, shown).map(([id, , name, title]) => `<button data-act="reveal" data-value="${id}"><b>${text(title)}</b><span class="gl-path"><bdi>${text(name)}</bdi></span></button>`);
  if (hits.length > shown) rows.push(`<button class="gl-more" data-act="more">and ${(hits.length - shown).toLocaleString("en")} more</button>`);
  return query.trim() && `<p>${hits.length.toLocaleString("en")} found</p>${rows.join("")}`;
}

const packed = Uint8Array.from(atob(one(document, "#gl-saved").textContent ?? ""), (letter) => letter.charCodeAt(0));
const unpacked = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
new Page(one(document, ".gl"), await new Response(unpacked).json());
