// Fetches the rows and the steps of one log as they are needed, and keeps the most recent.

import { element, one } from "./dom.js";
import { reasonOf, request } from "./request.js";

const PAGE_LINES = 250;
const MAX_KEPT_LINES = 20_000;
const MAX_REQUESTS = 4;
const RETRY_MS = 2000;

export class LogLines {
  total = 0;
  isRunning = false;
  /** The header of each step. @type {HTMLElement[]} */
  steps = [];
  /** Why the last request failed, or empty if it did not. */
  trouble = "";
  /** The callback that runs after each reply and each failure. */
  onChange = () => {};
  #find;
  /** @type {Map<number, HTMLElement>} */
  #rows = new Map();
  /** The lines whose rows are only stand-ins, or lack the current highlights. @type {Set<number>} */
  #stale = new Set();
  /** The pages of lines that are being fetched. @type {Set<number>} */
  #asked = new Set();

  /**
   * @param {string} path the path of the job's page
   * @param {ParentNode} first the lines that came with the page
   * @param {string} find what the daemon has highlighted in them
   */
  constructor(path, first, find) {
    this.path = path;
    this.#find = find;
    this.#keep(first);
  }

  /**
   * Returns a line's row, or a stand-in for it while it is fetched.
   * @param {number} line
   */
  row(line) {
    let row = this.#rows.get(line);
    if (!row) {
      row = element("div", { className: "row pending" }, element("a", {}, String(line)), element("samp", {}));
      row.dataset.pending = String(line);
      this.#rows.set(line, row);
      this.#stale.add(line);
    }
    if (this.#stale.has(line)) this.#ask(Math.floor((line - 1) / PAGE_LINES));
    return row;
  }

  /**
   * Returns the element with a line's text, if that has been fetched.
   * @param {number} line
   */
  textElement(line) {
    return this.#rows.get(line)?.querySelector(":scope[data-line] > samp");
  }

  /**
   * Changes what is highlighted. The rows keep their text until their new highlights have come.
   * @param {string} find
   */
  highlight(find) {
    this.#find = find;
    this.#stale = new Set(this.#rows.keys());
    this.#asked = new Set();
    for (const row of this.#rows.values()) {
      for (const mark of row.querySelectorAll("mark")) mark.replaceWith(...mark.childNodes);
    }
    this.onChange();
  }

  /** Fetches the new lines and the steps of a running job. The log's last line may have grown. */
  async grow() {
    const last = Math.max(1, this.total);
    await this.#fetch(last, last + PAGE_LINES, true);
    this.onChange();
  }

  /** @param {number} page */
  async #ask(page) {
    const asked = this.#asked;
    // While the scroll bar is dragged, most pages pass by before they could load. Each reply causes a redraw.
    if (asked.has(page) || asked.size >= MAX_REQUESTS) return;
    asked.add(page);
    await this.#fetch(page * PAGE_LINES + 1, (page + 1) * PAGE_LINES, false);
    if (this.trouble) {
      this.onChange();
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
    asked.delete(page);
    this.onChange();
  }

  /**
   * @param {number} first
   * @param {number} last
   * @param {boolean} withSteps
   */
  async #fetch(first, last, withSteps) {
    const find = this.#find;
    try {
      const response = await request(`${this.path}/lines`, { lines: `${first}-${last}`, find, steps: `${withSteps}` });
      const fragment = element("template", { innerHTML: await response.text() }).content;
      if (find === this.#find) this.#keep(fragment);
      this.trouble = "";
    } catch (error) {
      this.trouble = reasonOf(error);
    }
  }

  /** @param {ParentNode} fragment */
  #keep(fragment) {
    const rows = one(fragment, ".rows", HTMLElement);
    for (const row of rows.querySelectorAll("div")) {
      const line = Number(row.dataset.line);
      // A row that is replaced would lose the text that is marked in it.
      if (this.#rows.get(line)?.innerHTML !== row.innerHTML) this.#rows.set(line, row);
      this.#stale.delete(line);
    }
    for (const [line, row] of this.#rows) {
      if (this.#rows.size <= MAX_KEPT_LINES) break;
      if (row.isConnected) continue;
      this.#rows.delete(line);
      this.#stale.delete(line);
    }
    const steps = fragment.querySelector("template");
    if (steps) this.steps = [...steps.content.querySelectorAll("button")];
    // Only a reply with the steps may end a running job, so that the last steps are not missed.
    this.isRunning = steps ? rows.dataset.running === "true" : this.isRunning;
    this.total = steps || !this.isRunning ? Number(rows.dataset.total) : this.total;
  }
}
