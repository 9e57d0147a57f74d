// Selects lines of the log by mouse, touch or keys, and offers to copy them, to link to them and to search for them.

import { copy } from "./clipboard.js";
import { element, one } from "./dom.js";
import { watchDrags } from "./log_drag.js";
import { reasonOf, request } from "./request.js";
import { lineAt } from "./screen.js";

/**
 * Text that is marked with the mouse. `pieces` has the marked part of each line, unless some of it is not in the page.
 * @typedef {{ first: number, last: number, pieces: string[] | null }} Marked
 */

const MAX_SEARCHED_LENGTH = 1000;
const NOTICE_MS = 4000;

/** @param {number[]} lines */
const rangeText = (lines) => [...new Set(lines)].join("-");

/** Sends the event `change` when other lines are selected. */
export class LineSelection extends EventTarget {
  /** The moving end of the selection, or 0 if there is none. */
  caret = 0;
  /** The fixed end. */
  #anchor = 0;
  /** The result of the last action, which the caption shows for a while. */
  #notice = "";
  #noticeTimer = 0;
  #screen;
  #lines;
  #caption;
  #actions;
  #extend;
  #elsewhere;

  /**
   * @param {HTMLElement} viewer
   * @param {import("./screen.js").Screen} screen
   * @param {import("./log_lines.js").LogLines} lines
   */
  constructor(viewer, screen, lines) {
    super();
    this.#screen = screen;
    this.#lines = lines;
    this.#caption = one(viewer, ".selection p", HTMLElement);
    this.#actions = one(viewer, ".selection .actions", HTMLElement);
    this.#extend = one(this.#actions, ".extend", HTMLElement);
    this.#elsewhere = one(this.#actions, "a", HTMLAnchorElement);
    if (viewer.dataset.first) this.#set(Number(viewer.dataset.first), Number(viewer.dataset.last));
    screen.rows.addEventListener("click", (event) => this.#onClick(event));
    watchDrags(screen, (anchor, caret) => this.#set(anchor, caret));
    this.#listenToButtons();
    screen.element.addEventListener("keydown", (event) => this.#onKey(event, Number(viewer.dataset.focus)));
    screen.addEventListener("draw", () => this.#describe());
    document.addEventListener("selectionchange", () => this.#describe());
    document.addEventListener("copy", (event) => this.#copyMarked(event));
  }

  /** Returns the selected lines as an address has them, such as `12-30`. */
  get text() {
    return rangeText(this.#screen.selection ?? []);
  }

  /**
   * Selects a line, or all lines up to it, and brings it into sight.
   * @param {number} line
   * @param {boolean} extend
   * @param {number} [place] see `Screen.reveal`
   */
  select(line, extend, place) {
    const caret = Math.max(1, Math.min(line, this.#lines.total));
    this.#set(extend && this.#anchor ? this.#anchor : caret, caret);
    this.#screen.fold(this.selectedSteps, true);
    this.#screen.reveal(caret, place);
  }

  /** Returns the steps that have a selected line. */
  get selectedSteps() {
    const [from, to] = this.#screen.selection ?? [0, 0];
    return this.#screen.layout.steps.filter(({ first, last }) => first <= to && from <= last);
  }

  /**
   * @param {number} anchor
   * @param {number} caret
   */
  #set(anchor, caret) {
    [this.#anchor, this.caret] = [anchor, caret];
    this.#screen.selection = [Math.min(anchor, caret), Math.max(anchor, caret)];
    this.#extend.ariaPressed = "false";
    this.#notice = "";
    this.dispatchEvent(new Event("change"));
  }

  #clear() {
    [this.#anchor, this.caret] = [0, 0];
    this.#screen.selection = null;
    this.#extend.ariaPressed = "false";
    getSelection()?.removeAllRanges();
    this.dispatchEvent(new Event("change"));
  }

  /** @param {MouseEvent} event */
  #onClick(event) {
    const target = /** @type {Element} */ (event.target);
    const line = lineAt(target);
    if (!line || target.matches(".rest") || event.ctrlKey || event.metaKey) return;
    if (!target.matches(".row > :first-child") && !event.shiftKey && this.#marked()) return;
    event.preventDefault();
    getSelection()?.removeAllRanges();
    const extend = event.shiftKey || this.#extend.ariaPressed === "true";
    if (!extend && this.text === String(line)) this.#clear();
    else this.#set(extend && this.#anchor ? this.#anchor : line, line);
    // The line is under the pointer, so the screen does not scroll.
    this.#screen.fold(this.selectedSteps, true);
    this.#screen.element.focus({ preventScroll: true });
  }

  #listenToButtons() {
    // A press on a button must leave the marked text as it is.
    this.#actions.addEventListener("mousedown", (event) => event.preventDefault());
    this.#extend.addEventListener("click", () => {
      const isPressed = this.#extend.ariaPressed === "true";
      const marked = this.#marked();
      if (marked) this.#set(marked.first, marked.last);
      getSelection()?.removeAllRanges();
      this.#extend.ariaPressed = String(!isPressed);
      this.#screen.draw();
    });
    one(this.#actions, ".copy-lines", HTMLElement).addEventListener("click", () => this.#copyLines());
    one(this.#actions, ".copy-link", HTMLElement).addEventListener("click", () => {
      const link = new URL(location.href);
      link.searchParams.set("lines", rangeText(this.#chosenLines()));
      this.#copy(Promise.resolve(link.href), "The link is copied.");
    });
  }

  /**
   * @param {KeyboardEvent} event
   * @param {number} focus the line that the log opened at
   */
  #onKey(event, focus) {
    const screen = this.#screen;
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.target !== screen.element || event.altKey) return;
    if (event.ctrlKey || event.metaKey) {
      if (event.key === "c" && this.caret && !this.#marked()) this.#copyLines();
      else if (event.key === "a") this.#set(1, this.#lines.total);
      else return;
      screen.draw();
    } else if (step) {
      const start = [this.caret, focus].find((line) => screen.isInSight(line)) ?? screen.topLine;
      this.select(start === this.caret ? start + step : start, event.shiftKey);
    } else if (event.key === "Enter" && this.caret) this.#elsewhere.click();
    else if (event.key === "Escape") {
      this.#clear();
      screen.draw();
    } else return;
    event.preventDefault();
  }

  /** @returns {Marked | null} */
  #marked() {
    const marked = getSelection();
    if (!marked || marked.isCollapsed || !this.#screen.rows.contains(marked.anchorNode)) return null;
    // Firefox splits the marked text into several ranges, around the line numbers.
    const [start, end] = [marked.getRangeAt(0), marked.getRangeAt(marked.rangeCount - 1)];
    const whole = start.cloneRange();
    whole.setEnd(end.endContainer, end.endOffset);
    /** @param {Element} text */
    const markedPart = (text) => {
      const part = new Range();
      part.selectNodeContents(text);
      if (part.compareBoundaryPoints(Range.START_TO_START, whole) < 0)
        part.setStart(whole.startContainer, whole.startOffset);
      if (part.compareBoundaryPoints(Range.END_TO_END, whole) > 0) part.setEnd(whole.endContainer, whole.endOffset);
      return part.toString();
    };
    const texts = [...this.#screen.rows.querySelectorAll(".row > samp")].filter((text) => whole.intersectsNode(text));
    // A triple click ends at the very start of the next line.
    const final = texts.at(-1);
    if (texts.length > 1 && final?.textContent && !markedPart(final)) texts.pop();
    const [first, last] = [lineAt(texts[0]), lineAt(texts.at(-1))];
    if (!first || !last) return null;
    // A part of a line that is cut can be copied as it is, but all of it stands for the whole line.
    const isWhole = (/** @type {Element} */ text) =>
      !text.matches(".pending > *") && (!text.nextSibling || (first === last && markedPart(text) !== text.textContent));
    const isAllHere = texts.length === last - first + 1 && texts.every(isWhole);
    const piece = (/** @type {Element} */ text, /** @type {number} */ position) =>
      position === 0 || position === texts.length - 1 ? markedPart(text) : (text.textContent ?? "");
    return { first, last, pieces: isAllHere ? texts.map(piece) : null };
  }

  /** Returns the first and the last line that the actions apply to. Marked text goes before the selected lines. */
  #chosenLines() {
    const marked = this.#marked();
    return marked ? [marked.first, marked.last] : (this.#screen.selection ?? []);
  }

  /** @param {ClipboardEvent} event */
  #copyMarked(event) {
    const marked = this.#marked();
    if (!marked) return;
    event.preventDefault();
    if (marked.pieces) event.clipboardData?.setData("text/plain", marked.pieces.join("\n"));
    else this.#copyLines();
  }

  #copyLines() {
    const [first = 0, last = 0] = this.#chosenLines();
    const text = request(`${this.#lines.path}/text`, { lines: `${first}-${last}` }).then((response) => response.text());
    const count = (last - first + 1).toLocaleString("en");
    this.#copy(text, first === last ? "The line is copied." : `${count} lines are copied.`);
  }

  /**
   * @param {Promise<string>} text
   * @param {string} success
   */
  async #copy(text, success) {
    this.#notice = await copy(text).then(
      () => success,
      (error) => `Nothing was copied: ${reasonOf(error)}.`,
    );
    this.#describe();
    clearTimeout(this.#noticeTimer);
    this.#noticeTimer = setTimeout(() => {
      this.#notice = "";
      this.#describe();
    }, NOTICE_MS);
  }

  /** Updates the caption and the actions. A marked part of one line is searched for as it stands. */
  #describe() {
    const marked = this.#marked();
    const [first, last] = marked ? [marked.first, marked.last] : (this.#screen.selection ?? []);
    this.#actions.hidden = !first || !last;
    if (!first || !last)
      return this.#setCaption("", "Select a line to copy it, link to it, or see where else it appears.");
    const line = first === last ? (this.#lines.textElement(first)?.textContent ?? "") : "";
    const piece = first === last ? (marked?.pieces?.[0]?.trim() ?? "") : "";
    const part = piece === line.trim() ? "" : piece.slice(0, MAX_SEARCHED_LENGTH);
    const lines = rangeText([first, last]);
    this.#elsewhere.search = String(new URLSearchParams({ lines, find: part }));
    if (this.#notice) this.#setCaption(this.#notice, "");
    else if (this.#extend.ariaPressed === "true") this.#setCaption("Now choose the line at the other end.", "");
    else this.#setCaption(part ? "Marked text" : `${first === last ? "Line" : "Lines"} ${lines}`, part || line);
  }

  /**
   * A screen reader speaks each change of the caption, so it is only touched if it differs.
   * @param {string} label
   * @param {string} text
   */
  #setCaption(label, text) {
    if (this.#caption.textContent?.trim() === `${label} ${text}`.trim()) return;
    this.#caption.replaceChildren(element("b", {}, label), " ", element(label ? "samp" : "span", {}, text));
  }
}
