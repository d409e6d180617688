// The workbench's frame. Its regions arrive as HTML, in which `data-act` names what a control asks for.

import { Canvas } from "./canvas.js";
import { all, one, patch, targeted } from "./dom.js";

/** @typedef {import("./canvas.js").Act} Act */
/** @typedef {{picture: import("./canvas.js").Picture, cursor: import("./canvas.js").Cursor, regions: Record<string, string>}} State */

export class Workbench {
  /** @type {Record<string, string>} */ #regions = {};

  /** @param {HTMLElement} root the element of `frame.html` @param {Act} act */
  constructor(root, act) {
    this.root = root;
    this.act = act;
    this.canvas = new Canvas(one(root, ".gl-canvas"), act);
    this.search = /** @type {HTMLInputElement} */ (one(root, ".gl-search input"));
    this.search.addEventListener("input", () => act("search", this.search.value));
    one(root, ".gl-expand").onclick = () => (document.fullscreenElement ? document.exitFullscreen() : root.requestFullscreen());
    root.addEventListener("click", (event) => this.#click(event));
    root.addEventListener("input", (event) => this.#set(targeted(event, "[name]:not([type=text])")));
    root.addEventListener("change", (event) => this.#set(targeted(event, "[name][type=text]:not([data-act])")));
    root.addEventListener("keydown", (event) => this.#key(event) && event.preventDefault());
    addEventListener("keydown", this.#claim, true);
    this.theming = new MutationObserver(() => this.#followTheme());
    this.theming.observe(document.body, { attributes: true });
    this.#followTheme();
    this.resizing = new ResizeObserver(() => this.#revealToken());
    this.resizing.observe(root);
  }

  /** @param {State} state */
  show({ picture, cursor, regions }) {
    const focused = this.root.contains(document.activeElement) && document.activeElement;
    for (const element of all(this.root, "[data-region]")) {
      const name = element.dataset.region ?? "";
      const subject = () => element.querySelector("[data-copy]")?.getAttribute("data-copy");
      const before = subject();
      if (regions[name] !== this.#regions[name]) patch(element, regions[name] ?? "");
      if (name === "inspector" && subject() !== before) element.scrollTop = 0;
      if (name === "panel" && regions.tabs !== this.#regions.tabs) element.scrollTop = 0;
    }
    if (regions.dock !== this.#regions.dock) this.#revealToken();
    this.#regions = regions;
    if (focused && !focused.isConnected) this.canvas.element.focus({ preventScroll: true }); // Or the keys would go with it.
    this.canvas.show(picture, cursor);
  }

  /** Scroll the strip of a generation, and not the page, until its chosen token is in sight. */
  #revealToken() {
    const token = this.root.querySelector('.gl-token[aria-pressed="true"]');
    if (!token?.parentElement) return;
    const [inner, outer] = [token.getBoundingClientRect(), token.parentElement.getBoundingClientRect()];
    const isHidden = inner.top < outer.top || inner.bottom > outer.bottom;
    if (isHidden) token.parentElement.scrollTop += inner.top - outer.top - (outer.height - inner.height) / 2;
  }

  /** @param {boolean} isBusy */
  set busy(isBusy) {
    this.root.classList.toggle("gl-busy", isBusy);
    this.root.setAttribute("aria-busy", String(isBusy));
  }

  /** Whether the inspector is still about the selection before this one. @param {boolean} isStale */
  set isStale(isStale) {
    this.root.classList.toggle("gl-stale", isStale);
  }

  /** Hand the user a file. @param {string} name @param {string} text */
  offer(name, text) {
    const link = Object.assign(document.createElement("a"), { download: name, href: URL.createObjectURL(new Blob([text])) });
    link.click();
    URL.revokeObjectURL(link.href);
  }

  dispose() {
    removeEventListener("keydown", this.#claim, true);
    this.theming.disconnect();
    this.resizing.disconnect();
    this.canvas.resizing.disconnect();
  }

  /**
   * Keep a key from the notebook, where `d d` would delete the cell, but leave it those that run and save.
   * JupyterLab looks for this attribute on the very element that has the focus.
   * @param {KeyboardEvent} event
   */
  #claim = ({ target, key, shiftKey, ctrlKey, metaKey }) => {
    const isNotebooks = key === "Enter" ? shiftKey || ctrlKey || metaKey : key === "s" && (ctrlKey || metaKey);
    if (target instanceof Element && this.root.contains(target)) target.toggleAttribute("data-lm-suppress-shortcuts", !isNotebooks);
  };

  #followTheme() {
    const { jpThemeLight, vscodeThemeKind } = document.body.dataset;
    const isDark = jpThemeLight ? jpThemeLight === "false" : (vscodeThemeKind?.includes("dark") ?? matchMedia("(prefers-color-scheme: dark)").matches);
    this.root.dataset.theme = isDark ? "dark" : "light";
  }

  /** @param {MouseEvent} event */
  #click(event) {
    const [copy, control] = [targeted(event, "[data-copy]"), targeted(event, "[data-act]:not(input)")];
    if (copy) {
      navigator.clipboard?.writeText(copy.dataset.copy ?? "").then(
        () => copy.animate([{ color: "var(--gl-on-accent)", background: "var(--gl-accent)" }, {}], 900),
        () => prompt("Copy this:", copy.dataset.copy),
      );
    } else if (control && (event.detail < 2 || control.closest(".gl-controls"))) {
      // The first click of two may have put another row under the pointer. Only the controls stay where they are.
      this.act(control.dataset.act ?? "", JSON.parse(control.dataset.value ?? "null"));
      if (control.closest(".gl-search")) (control.matches(".gl-more") ? this.search : this.canvas.element).focus({ preventScroll: true });
      control.closest(".gl-menu")?.removeAttribute("open");
    }
  }

  /** A field sets the option that it is named for. Several sliders of one name set a list. @param {HTMLElement | null} field */
  #set(field) {
    if (!(field instanceof HTMLInputElement || field instanceof HTMLSelectElement)) return;
    const read = (/** @type {HTMLElement} */ element) => {
      const { type, value } = /** @type {HTMLInputElement} */ (element);
      return type === "range" || element.hasAttribute("data-number") ? Number(value) : value;
    };
    const name = field.name.replace("[]", "");
    const fellows = all(field.closest("[data-region]") ?? this.root, `[name="${field.name}"]`);
    this.act(field.dataset.act ?? "set", { [name]: name === field.name ? read(field) : fellows.map(read) });
  }

  /** Whether the key meant something. @param {KeyboardEvent} event */
  #key(event) {
    const { key, target } = event;
    const hits = all(this.root, ".gl-search [data-act]");
    if (targeted(event, ".gl-search")) {
      const index = hits.indexOf(/** @type {HTMLElement} */ (target));
      if (key === "ArrowDown" || key === "ArrowUp") (hits[index + (key === "ArrowDown" ? 1 : -1)] ?? this.search).focus();
      else if (key === "Escape") this.canvas.element.focus();
      else if (key === "Enter" && target === this.search) {
        this.act("find", this.search.value);
        this.canvas.element.focus({ preventScroll: true });
      } else return false;
    } else if (target instanceof HTMLInputElement && target.type === "text") {
      if (key !== "Enter") return false;
      if (target.dataset.act) {
        this.act(target.dataset.act, target.value);
        target.value = "";
      } else this.#set(target); // JupyterLab cancels the change event that Enter would cause.
    } else if (event.ctrlKey || event.metaKey || event.altKey || target instanceof HTMLSelectElement) return false;
    else if (key === "/") this.search.select();
    else {
      const button = key === "Enter" ? targeted(event, "tr[data-act]") : all(this.root, "[data-key]").find((button) => button.dataset.key === key);
      if (button && !button.contains(document.activeElement)) this.canvas.element.focus({ preventScroll: true });
      button?.click();
      return !!button;
    }
    return true;
  }
}
