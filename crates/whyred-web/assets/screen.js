// Scrolls a log virtually: it draws only the visible rows, fetches lines as they come near, and skips folded steps.

import { element, one } from "./dom.js";

/**
 * A step, or lines that belong to none. `row` is where it starts on the screen.
 * @typedef {{ first: number, last: number, header: HTMLElement | null, isOpen: boolean, row: number }} Part
 */

const ROW_HEIGHT = 20;
/** No browser lays out a much taller element. For a longer log, the scroll position is scaled. */
const MAX_HEIGHT = 15_000_000;
const SPARE_ROWS = 40;
const PAGE_LINES = 250;
const MAX_KEPT_LINES = 20_000;
const RETRY_MS = 2000;

export class Screen {
  total = 0;
  isRunning = false;
  /** @type {[number, number] | null} */
  selection = null;
  /** The callback that runs after each drawing. */
  onDraw = () => {};
  #find;
  #rowCount = 0;
  /** @type {Part[]} */
  #parts = [];
  /** @type {Map<number, HTMLElement>} */
  #lines = new Map();
  /** The pages of lines that are being fetched. @type {Set<number>} */
  #asked = new Set();

  /**
   * @param {HTMLElement} viewer
   * @param {string} find what the server highlights
   */
  constructor(viewer, find) {
    this.path = viewer.dataset.path;
    this.element = one(viewer, ".screen", HTMLElement);
    this.canvas = one(viewer, ".canvas", HTMLElement);
    this.rows = one(viewer, ".rows", HTMLElement);
    this.#find = find;
    let next = 1;
    for (const header of one(viewer, "template", HTMLTemplateElement).content.querySelectorAll("button")) {
      const [first, last] = [Number(header.dataset.first), Number(header.dataset.last)];
      const part = { first, last, header, isOpen: header.matches(".red"), row: 0 };
      header.addEventListener("click", () => this.fold([part], !part.isOpen));
      this.#parts.push({ first: next, last: first - 1, header: null, isOpen: true, row: 0 }, part);
      next = last + 1;
    }
    this.#parts.push({ first: next, last: Infinity, header: null, isOpen: true, row: 0 });
    this.#keep(this.rows);
    this.element.addEventListener("scroll", () => this.draw(), { passive: true });
    new ResizeObserver(() => this.draw()).observe(this.element);
  }

  get steps() {
    return this.#parts.filter((part) => part.header);
  }

  /** Returns the part and the line at the top of the screen. */
  get top() {
    const row = Math.min(Math.ceil(this.#offset / ROW_HEIGHT), this.#rowCount - 1);
    const part = this.#partAt(row);
    return { part, line: Math.max(part.first, part.first + row - part.row - (part.header ? 1 : 0)) };
  }

  get isAtEnd() {
    return this.element.scrollHeight - this.element.scrollTop - this.element.clientHeight < ROW_HEIGHT;
  }

  /** @param {number} line */
  text(line) {
    return this.#lines.get(line)?.querySelector("samp")?.textContent ?? "";
  }

  /** @param {string} find */
  highlight(find) {
    this.#find = find;
    this.#lines = new Map();
    this.#asked = new Set();
    this.draw();
  }

  /**
   * @param {Part[]} parts
   * @param {boolean} isOpen
   */
  fold(parts, isOpen) {
    const offset = this.#offset;
    for (const part of parts) part.isOpen = isOpen;
    this.#layOut();
    this.#scrollTo(offset);
  }

  /**
   * Unfolds a line's step, and scrolls to the line unless it is in sight.
   * @param {number} line
   * @param {number} [place] where to put it, from 0 at the top to 1 at the bottom; else as near as it was
   */
  reveal(line, place) {
    const part = this.#parts.find(({ first, last }) => first <= line && line <= last);
    if (!part) return this.draw();
    this.fold([part], true);
    const top = (part.row + (part.header ? 1 : 0) + line - part.first) * ROW_HEIGHT;
    const room = this.element.clientHeight - ROW_HEIGHT;
    if (top >= this.#offset && top <= this.#offset + room) return;
    this.#scrollTo(top - room * (place ?? (top < this.#offset ? 0 : 1)));
  }

  /**
   * Unfolds every step that has one of these lines.
   * @param {[number, number]} range
   */
  unfold([from, to]) {
    this.fold(
      this.steps.filter(({ first, last }) => first <= to && from <= last),
      true,
    );
  }

  /** @param {number} line */
  isInSight(line) {
    const box = this.rows.querySelector(`[data-line="${line}"]`)?.getBoundingClientRect();
    const { top, bottom } = this.element.getBoundingClientRect();
    return box !== undefined && box.bottom > top && box.top < bottom;
  }

  /** Fetches the new lines of a running job. The log's last line may have grown. */
  async grow() {
    const last = Math.max(1, this.total);
    await this.#fetch(last, last + PAGE_LINES);
  }

  draw() {
    const first = Math.max(0, Math.floor(this.#offset / ROW_HEIGHT) - SPARE_ROWS);
    const end = Math.min(this.#rowCount, first + Math.ceil(this.element.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS);
    const wanted = Array.from({ length: Math.max(0, end - first) }, (_, index) => this.#row(first + index));
    // Rows that stay are not touched, so that they keep the focus and the selected text.
    const staying = new Set(wanted);
    for (const row of [...this.rows.children]) if (!staying.has(/** @type {HTMLElement} */ (row))) row.remove();
    let next = this.rows.firstElementChild;
    for (const row of wanted) {
      if (row === next) next = row.nextElementSibling;
      else this.rows.insertBefore(row, next);
    }
    this.rows.style.transform = `translateY(${Math.round(this.element.scrollTop + first * ROW_HEIGHT - this.#offset)}px)`;
    this.onDraw();
  }

  /** Returns the distance from the top of the whole log to the screen, in pixels. */
  get #offset() {
    return this.element.scrollTop * this.#scale;
  }

  get #scale() {
    const [whole, visible] = [this.#rowCount * ROW_HEIGHT, this.element.clientHeight];
    return whole > MAX_HEIGHT ? (whole - visible) / (MAX_HEIGHT - visible) : 1;
  }

  /** @param {number} offset */
  #scrollTo(offset) {
    this.element.scrollTop = offset / this.#scale;
    this.draw();
  }

  #layOut() {
    this.#rowCount = 0;
    for (const part of this.#parts) {
      part.row = this.#rowCount;
      const lines = Math.max(0, Math.min(part.last, this.total) - part.first + 1);
      this.#rowCount += (part.header ? 1 : 0) + (part.isOpen ? lines : 0);
      if (part.header) part.header.ariaExpanded = String(part.isOpen);
    }
    this.canvas.style.height = `${Math.min(this.#rowCount * ROW_HEIGHT, MAX_HEIGHT)}px`;
  }

  /** @param {number} row */
  #partAt(row) {
    return /** @type {Part} */ (this.#parts.findLast((part) => part.row <= Math.max(0, row)));
  }

  /** @param {number} index */
  #row(index) {
    const part = this.#partAt(index);
    if (part.header && index === part.row) return part.header;
    const line = part.first + index - part.row - (part.header ? 1 : 0);
    const row = this.#lines.get(line);
    if (!row) this.#ask(Math.floor((line - 1) / PAGE_LINES));
    row?.classList.toggle(
      "selected",
      this.selection !== null && this.selection[0] <= line && line <= this.selection[1],
    );
    return row ?? element("div", { className: "row" });
  }

  /** @param {number} page */
  async #ask(page) {
    const asked = this.#asked;
    // While the scroll bar is dragged, most pages pass by before they could load. Each reply causes a redraw.
    if (asked.has(page) || asked.size >= 4) return;
    asked.add(page);
    const hasCome = await this.#fetch(page * PAGE_LINES + 1, (page + 1) * PAGE_LINES);
    if (!hasCome) await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    asked.delete(page);
    this.draw();
  }

  /**
   * @param {number} first
   * @param {number} last
   */
  async #fetch(first, last) {
    const find = this.#find;
    const response = await fetch(
      `${this.path}/lines?${new URLSearchParams({ lines: `${first}-${last}`, find })}`,
    ).catch(() => null);
    const html = response?.ok ? await response.text().catch(() => "") : "";
    if (!html || find !== this.#find) return Boolean(html);
    this.#keep(one(element("template", { innerHTML: html }).content, ".rows", HTMLElement));
    return true;
  }

  /** @param {HTMLElement} rows */
  #keep(rows) {
    for (const row of rows.querySelectorAll("div")) {
      const line = Number(row.dataset.line);
      const isSame = this.#lines.get(line)?.innerHTML === row.innerHTML;
      if (!isSame) this.#lines.set(line, row);
    }
    for (const line of this.#lines.keys()) if (this.#lines.size > MAX_KEPT_LINES) this.#lines.delete(line);
    this.total = Number(rows.dataset.total);
    this.isRunning = rows.dataset.running === "true";
    this.#layOut();
  }
}
