// Scrolls a log virtually: only the rows near the screen are in the page, between two paddings that stand for the rest.
//
// Wrapped rows differ in height, so the paddings are estimates. Each drawing therefore keeps one row where it is.

import { one } from "./dom.js";
import { Layout } from "./log_layout.js";

/**
 * A row's position, and its distance from the top of the screen in pixels.
 * @typedef {{ row: number, y: number }} Anchor
 */

/** The height of a row that does not wrap, as the style sheet sets it. */
const ROW_HEIGHT = 20;
/** No browser lays out a much taller element, so the rows of a longer log count for less in the paddings. */
const MAX_HEIGHT = 8_000_000;
const SPARE_ROWS = 30;
/** The most rows that stay in the page because the mouse has marked text in them. */
const MAX_HELD_ROWS = 3000;
const SETTLE_MS = 150;

/**
 * Returns the number of the line whose row holds a node.
 * @param {EventTarget | null | undefined} node
 */
export function lineAt(node) {
  const inner = node instanceof Element ? node : node instanceof Node ? node.parentElement : null;
  const row = inner?.closest(".row");
  return row instanceof HTMLElement ? Number(row.dataset.line ?? row.dataset.pending) : undefined;
}

/**
 * Sends these events: `draw` after each drawing, `move` when its reader scrolls, `settle` when that has stopped, and
 * `overflow` when marked text is about to leave the page.
 */
export class Screen extends EventTarget {
  layout = new Layout();
  /** The first and the last selected line. @type {[number, number] | null} */
  selection = null;
  #lines;
  #canvas;
  /** The position of the first row that is in the page. */
  #firstRow = 0;
  /** The scroll position after the last drawing. Any other comes from the reader. */
  #scrollTop = 0;
  /** Says what to keep in place while rows load or wrap, until the reader scrolls. @type {(() => Anchor) | null} */
  #pinned = () => ({ row: 0, y: 0 });
  #settling = 0;

  /**
   * @param {HTMLElement} viewer
   * @param {import("./log_lines.js").LogLines} lines
   */
  constructor(viewer, lines) {
    super();
    this.element = one(viewer, ".screen", HTMLElement);
    this.rows = one(viewer, ".rows", HTMLElement);
    this.#canvas = one(viewer, ".canvas", HTMLElement);
    this.#lines = lines;
    this.layout.update(lines.steps, lines.total, lines.isRunning);
    this.element.addEventListener("scroll", () => this.draw(), { passive: true });
    this.rows.addEventListener("click", (event) => {
      const step = this.layout.steps.find(
        ({ header }) => event.target instanceof Node && header?.contains(event.target),
      );
      if (step) this.fold([step], !step.isOpen);
    });
    new ResizeObserver(() => this.draw()).observe(this.element);
  }

  /** Returns the line at the top of the screen. */
  get topLine() {
    return this.layout.spotAt(this.#measure().row).line;
  }

  get isAtEnd() {
    return this.element.scrollHeight - this.element.scrollTop - this.element.clientHeight < ROW_HEIGHT;
  }

  /** @param {number} line */
  isInSight(line) {
    const top = this.rows.querySelector(`[data-line="${line}"]`)?.getBoundingClientRect().top ?? -Infinity;
    const y = top - this.element.getBoundingClientRect().top;
    return y > -1 && y + ROW_HEIGHT < this.element.clientHeight + 1;
  }

  /** Takes over what has changed in the log's lines and steps. */
  update() {
    this.keepPlace(() => this.layout.update(this.#lines.steps, this.#lines.total, this.#lines.isRunning));
  }

  /**
   * @param {import("./log_layout.js").Part[]} parts
   * @param {boolean} isOpen
   */
  fold(parts, isOpen) {
    this.#pinned = null;
    this.keepPlace(() => this.layout.fold(parts, isOpen));
  }

  /**
   * Unfolds a line's step, and scrolls to the line unless it is in sight.
   * @param {number} line
   * @param {number} [place] where to put it, from 0 at the top to 1 at the bottom; else as near as it was
   */
  reveal(line, place) {
    this.fold([this.layout.partOf(line)], true);
    if (this.isInSight(line)) return;
    this.pin(line, place ?? (line <= this.topLine ? 0 : 1));
  }

  /**
   * Unfolds a line's step, and holds the line at this place on the screen until the reader scrolls.
   * @param {number} line
   * @param {number} place
   */
  pin(line, place) {
    this.layout.fold([this.layout.partOf(line)], true);
    this.#pinTo(() => ({ row: this.layout.rowOf({ line }), y: place * (this.element.clientHeight - ROW_HEIGHT) }));
  }

  /** Stops holding a line or an edge in place. */
  release() {
    this.#pinned = null;
  }

  /**
   * Returns the row of the first or the last line that is at least partly on the screen.
   * @param {"top" | "bottom"} edge
   */
  rowAtEdge(edge) {
    const top = this.element.getBoundingClientRect().top;
    const isShown = (/** @type {Element} */ row) => {
      const box = row.getBoundingClientRect();
      return box.bottom > top && box.top < top + this.element.clientHeight;
    };
    const rows = [...this.rows.querySelectorAll(".row")];
    return edge === "top" ? rows.find(isShown) : rows.findLast(isShown);
  }

  /** @param {"start" | "end"} edge */
  pinToEdge(edge) {
    this.#pinTo(() => (edge === "start" ? { row: 0, y: 0 } : this.#endAnchor()));
  }

  /** Asks for the last row far above the screen, so that the browser scrolls as far down as it can. */
  #endAnchor() {
    return { row: this.layout.rowCount - 1, y: -MAX_HEIGHT };
  }

  /**
   * Makes a change that moves rows or alters their heights, and keeps the top line where it is.
   * @param {() => void} change
   */
  keepPlace(change) {
    this.#noticeScrolling();
    const { row, y } = this.#measure();
    const spot = this.layout.spotAt(row);
    change();
    this.#place(this.#pinned?.() ?? { row: this.layout.rowOf(spot), y: Math.max(y, -this.#heightOf(row) + 1) });
  }

  draw() {
    this.#noticeScrolling();
    this.#place(this.#pinned?.() ?? this.#measure());
  }

  /** @param {() => Anchor} anchor */
  #pinTo(anchor) {
    this.#pinned = anchor;
    this.#place(anchor());
  }

  #noticeScrolling() {
    if (Math.abs(this.element.scrollTop - this.#scrollTop) < 1) return;
    this.#pinned = null;
    this.dispatchEvent(new Event("move"));
    // The last rows may be taller than their padding was, which would leave the end out of sight.
    if (this.isAtEnd && !this.#isDrawnHere) this.#pinned = () => this.#endAnchor();
    clearTimeout(this.#settling);
    this.#settling = setTimeout(() => {
      this.#noticeScrolling();
      this.#place(this.#pinned?.() ?? this.#measure(), true);
      this.dispatchEvent(new Event("settle"));
    }, SETTLE_MS);
  }

  /** Returns true if the screen shows some of the rows that are in the page. */
  get #isDrawnHere() {
    const [rows, screen] = [this.rows.getBoundingClientRect(), this.element.getBoundingClientRect()];
    return rows.bottom > screen.top && rows.top < screen.bottom;
  }

  /** @param {number} row */
  #heightOf(row) {
    return this.rows.children[row - this.#firstRow]?.getBoundingClientRect().height || ROW_HEIGHT;
  }

  /**
   * Returns the top row of the screen. After a jump into a padding, it goes by the position of the scroll bar.
   * @returns {Anchor}
   */
  #measure() {
    const { scrollTop, scrollHeight, clientHeight } = this.element;
    const top = this.element.getBoundingClientRect().top;
    const rows = this.#isDrawnHere ? [...this.rows.children] : [];
    const position = rows.findIndex((row) => row.getBoundingClientRect().bottom > top);
    const y = rows[position]?.getBoundingClientRect().top;
    if (y !== undefined) return { row: this.#firstRow + position, y: y - top };
    const share = scrollTop / Math.max(1, scrollHeight - clientHeight);
    const exactRow = share * Math.max(0, this.layout.rowCount - clientHeight / ROW_HEIGHT);
    return { row: Math.floor(exactRow), y: -Math.round((exactRow % 1) * ROW_HEIGHT) };
  }

  /**
   * Draws the rows around an anchor, and puts its row where it says.
   * @param {Anchor} anchor
   * @param {boolean} [maySetScrollBar] false while the reader scrolls, which setting the position would interrupt
   */
  #place({ row, y }, maySetScrollBar = this.#pinned !== null) {
    const { rowCount } = this.layout;
    const { scrollTop, clientHeight } = this.element;
    const reach = Math.ceil(clientHeight / ROW_HEIGHT) + SPARE_ROWS;
    const wanted = [row - reach, row + reach, ...this.#heldRows(row)];
    const [first, end] = [Math.max(0, Math.min(...wanted)), Math.min(rowCount, Math.max(...wanted) + 1)];
    this.#showRows(first, end);
    const rowTop = this.rows.children[row - first]?.getBoundingClientRect().top;
    const above = rowTop === undefined ? 0 : rowTop - this.rows.getBoundingClientRect().top;
    const rowHeight = Math.min(ROW_HEIGHT, MAX_HEIGHT / rowCount);
    const unscrolled = Math.round(scrollTop + y - above);
    const padding = maySetScrollBar || first === 0 || unscrolled < 0 ? Math.round(first * rowHeight) : unscrolled;
    this.#canvas.style.padding = `${padding}px 0 ${Math.round((rowCount - end) * rowHeight)}px`;
    if (Math.abs(this.element.scrollTop - (padding + above - y)) >= 1) this.element.scrollTop = padding + above - y;
    this.#scrollTop = this.element.scrollTop;
    this.dispatchEvent(new Event("draw"));
  }

  /**
   * Returns the rows at both ends of the marked text, which a browser forgets once they leave the page.
   * @param {number} drawnRow
   */
  #heldRows(drawnRow) {
    const marked = getSelection();
    const ends = marked && !marked.isCollapsed ? [lineAt(marked.anchorNode), lineAt(marked.focusNode)] : [];
    const rows = ends.flatMap((line) => (line ? [this.layout.rowOf({ line })] : []));
    if (rows.every((row) => Math.abs(row - drawnRow) <= MAX_HELD_ROWS)) return rows;
    this.dispatchEvent(new Event("overflow"));
    return [];
  }

  /**
   * @param {number} first
   * @param {number} end
   */
  #showRows(first, end) {
    const wanted = Array.from({ length: Math.max(0, end - first) }, (_, offset) => this.#elementOf(first + offset));
    // Rows that stay are not touched, so that they keep the focus and the marked text.
    const staying = new Set(wanted);
    for (const row of [...this.rows.children]) if (!staying.has(/** @type {HTMLElement} */ (row))) row.remove();
    let next = this.rows.firstElementChild;
    for (const row of wanted) {
      if (row === next) next = row.nextElementSibling;
      else this.rows.insertBefore(row, next);
    }
    this.#firstRow = first;
  }

  /** @param {number} row */
  #elementOf(row) {
    const { line, isHeader } = this.layout.spotAt(row);
    const header = isHeader && this.layout.partOf(line).header;
    if (header) return header;
    const element = this.#lines.row(line);
    element.classList.toggle(
      "selected",
      this.selection !== null && this.selection[0] <= line && line <= this.selection[1],
    );
    return element;
  }
}
