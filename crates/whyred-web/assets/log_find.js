// Drives the log's search box: it counts and highlights the matches as its text changes, and steps through them.

import { one } from "./dom.js";
import { reasonOf, request } from "./request.js";

/** @typedef {{ lines: number[], has_more: boolean, warning?: string }} Found */

/** The position of a line after a jump to it, from the top of the screen. */
export const JUMP_PLACE = 0.3;
const TYPING_MS = 250;

/** Sends the event `change` when other text is highlighted, and `jump` when it has gone to a match. */
export class Finder extends EventTarget {
  /** The text that is highlighted and counted. */
  text;
  /** @type {Found} */
  #found = { lines: [], has_more: false };
  /** Why the last search failed, or empty if it did not. */
  #trouble = "";
  /** The last search, with its text. Replies to earlier ones are ignored. @type {[string, Promise<void>] | null} */
  #latest = null;
  /** True once the selection has been moved to a match of this text. */
  #hasJumped = true;
  /** The line of a match that may lie far to the right, until its row has been fetched. */
  #awaited;
  #typing = 0;
  #screen;
  #lines;
  #selection;
  #counter;

  /**
   * @param {HTMLElement} viewer
   * @param {import("./screen.js").Screen} screen
   * @param {import("./log_lines.js").LogLines} lines
   * @param {import("./log_selection.js").LineSelection} selection
   */
  constructor(viewer, screen, lines, selection) {
    super();
    const form = one(viewer, "form", HTMLFormElement);
    this.input = one(form, "input", HTMLInputElement);
    // A browser may have put back text that the page was not drawn for.
    this.input.value = this.input.defaultValue;
    this.text = this.input.value;
    this.#counter = one(form, "output", HTMLOutputElement);
    this.#awaited = this.text ? Number(viewer.dataset.focus) : 0;
    this.#screen = screen;
    this.#lines = lines;
    this.#selection = selection;
    this.input.addEventListener("input", () => {
      clearTimeout(this.#typing);
      this.#typing = setTimeout(() => this.search(), this.input.value ? TYPING_MS : 0);
    });
    this.input.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !event.shiftKey) return;
      event.preventDefault();
      this.#goToMatch(false);
    });
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#goToMatch(true);
    });
    one(form, ".previous", HTMLElement).addEventListener("click", () => this.#goToMatch(false));
    selection.addEventListener("change", () => this.#count());
    screen.addEventListener("draw", () => this.#showAwaitedMatch());
  }

  /** Searches the log as it is now for the text in the box. */
  search() {
    clearTimeout(this.#typing);
    const text = this.input.value;
    /** @type {Promise<Found>} */
    const reply = text
      ? request(`${this.#lines.path}/find`, { find: text }).then((response) => response.json())
      : Promise.resolve({ lines: [], has_more: false });
    /** @type {Promise<void>} */
    const done = reply.then(
      (found) => this.#take(done, text, found, ""),
      (error) => this.#take(done, text, { lines: [], has_more: false }, reasonOf(error)),
    );
    this.#latest = [text, done];
    return done;
  }

  /**
   * @param {Promise<void>} search
   * @param {string} text
   * @param {Found} found
   * @param {string} trouble
   */
  #take(search, text, found, trouble) {
    if (this.#latest?.[1] !== search) return;
    [this.#found, this.#trouble] = [found, trouble];
    if (text !== this.text) {
      this.text = text;
      this.#hasJumped = false;
      this.#lines.highlight(text);
      this.dispatchEvent(new Event("change"));
    }
    this.#count();
  }

  /** @param {boolean} forwards */
  async #goToMatch(forwards) {
    const [text, search] = this.#latest ?? [];
    await (text === this.input.value && !this.#trouble ? search : this.search());
    const { caret } = this.#selection;
    const from = caret && this.#hasJumped ? caret : this.#screen.topLine - 1;
    const { lines } = this.#found;
    const line = forwards
      ? (lines.find((other) => other > from) ?? lines[0])
      : (lines.findLast((other) => other < from) ?? lines.at(-1));
    if (line === undefined) return;
    this.#awaited = line;
    this.#hasJumped = true;
    this.#selection.select(line, false, JUMP_PLACE);
    this.#showAwaitedMatch();
    this.dispatchEvent(new Event("jump"));
  }

  #count() {
    const { lines, has_more, warning } = this.#found;
    const total = `${lines.length.toLocaleString("en")}${has_more ? "+" : ""}`;
    const position = lines.indexOf(this.#selection.caret) + 1;
    const count =
      position > 0
        ? `${position.toLocaleString("en")} of ${total}`
        : `${total} matching ${total === "1" ? "line" : "lines"}`;
    const counted = [count, lines.length === 0 && warning].filter(Boolean).join("; ");
    this.#counter.value = this.#trouble ? `The search failed: ${this.#trouble}` : this.text && counted;
  }

  #showAwaitedMatch() {
    const { element, rows } = this.#screen;
    const mark = rows.querySelector(`[data-line="${this.#awaited}"] mark`);
    if (!mark || !this.#screen.isInSight(this.#awaited)) return;
    this.#awaited = 0;
    const [own, box] = [mark.getBoundingClientRect(), element.getBoundingClientRect()];
    if (own.left < box.left || own.right > box.right) element.scrollLeft += own.left - box.left - box.width / 3;
    // In a line that wraps, the match can lie far below the line's start.
    if (own.bottom > box.bottom) element.scrollTop += own.top - box.top - box.height * JUMP_PLACE;
  }
}
