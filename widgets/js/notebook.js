// The workbench in a notebook, where the kernel answers every action.

import { one } from "./dom.js";
import { Workbench } from "./workbench.js";

/** @typedef {import("./workbench.js").State} State */
/** @typedef {{_id: string, _frame: string, _picture: State["picture"], _cursor: State["cursor"], _regions: State["regions"]}} Traits */

/** A later action of these kinds replaces one that is still waiting, so a slider never builds up a queue. */
const REPLACEABLE = ["select", "search", "set", "seek"];
/** Until one of these is answered, the inspector is about something else than the selection. */
const SELECTING = ["select", "reveal", "visit", "find", "turn"];
const GONE = "The kernel has stopped or restarted, so this is only a picture. Run the cell again to use it.";

/**
 * If a busy browser takes over two seconds to load a widget, anywidget still draws it, but drops all its messages
 * from then on. So they go straight to the handler that anywidget wraps, in the hosts that have one.
 * @param {import("@anywidget/types").AnyModel<Traits>} model
 */
async function keepListening(model) {
  /** @type {any} */
  const wrapper = await model.widget_manager.get_model(model.get("_id"));
  const handler = Object.getPrototypeOf(Object.getPrototypeOf(wrapper))._handle_comm_msg;
  wrapper.comm.on_msg(handler.bind(wrapper));
}

/**
 * Call `lose` once the widget's Python side is gone, in the hosts that tell.
 * @param {import("@anywidget/types").AnyModel<Traits>} model @param {() => void} lose
 */
async function watchKernel(model, lose) {
  /** @type {any} */
  const wrapper = await model.widget_manager.get_model(model.get("_id"));
  const check = () => wrapper.comm_live === false && lose();
  wrapper.on("comm_live_update", check);
  check();
  const { kernel } = wrapper.widget_manager;
  kernel.disposed.connect(lose);
  kernel.statusChanged.connect(() => ["restarting", "autorestarting", "dead"].includes(kernel.status) && lose());
}

/** @type {import("@anywidget/types").Render<Traits>} */
async function render({ model, el }) {
  await keepListening(model).catch(() => {});
  /** The first is with the kernel. @type {{name: string, value: unknown}[]} */
  const queue = [];
  const view = Math.random();
  let isGone = false;
  const sendFirst = () => queue.length && model.send({ ...queue[0], view });
  const keys = (/** @type {unknown} */ value) => String(Object.keys(value ?? {}).filter((key) => isNaN(Number(key))));

  /** @type {import("./canvas.js").Act} */
  function act(name, value = null) {
    if (isGone) return;
    const last = queue.length > 1 ? queue.at(-1) : null;
    if (last?.name === name && REPLACEABLE.includes(name) && keys(last.value) === keys(value)) queue.pop();
    if (queue.push({ name, value }) === 1) sendFirst();
    workbench.busy = true;
    if (SELECTING.includes(name)) workbench.isStale = true;
  }

  function show() {
    const regions = isGone ? { tabs: model.get("_regions").tabs, legend: model.get("_regions").legend, notice: GONE } : model.get("_regions");
    workbench.show({ picture: model.get("_picture"), cursor: model.get("_cursor"), regions });
    workbench.isStale = queue.slice(1).some(({ name }) => SELECTING.includes(name));
  }

  function lose() {
    [isGone, queue.length, workbench.busy] = [true, 0, false];
    show();
    workbench.root.classList.add("gl-gone");
    one(el, ".gl-toolbar").inert = true;
  }

  el.innerHTML = model.get("_frame");
  const workbench = new Workbench(one(el, ".gl"), act);
  for (const name of ["_picture", "_cursor", "_regions"]) model.on(`change:${name}`, show);
  model.on("msg:custom", (/** @type {{view: number, file?: [string, string]}} */ reply) => {
    if (reply.view !== view) return;
    if (reply.file) workbench.offer(...reply.file);
    queue.shift();
    workbench.busy = queue.length > 0;
    workbench.isStale = queue.some(({ name }) => SELECTING.includes(name));
    sendFirst();
  });
  show();
  act("shown");
  watchKernel(model, lose).catch(() => {});
  return () => workbench.dispose();
}

export default { render };
