// Maps the lines of a log to the rows of the screen, where each step has a header and a folded step has no other rows.

/**
 * A step, or lines that belong to none. `row` is the position of its first row.
 * @typedef {{ first: number, last: number, header: HTMLElement | null, isOpen: boolean, row: number }} Part
 */

/**
 * A line, or the header of the step that starts with that line. Unlike a row's position, it outlasts any folding.
 * @typedef {{ line: number, isHeader?: boolean }} Spot
 */

export class Layout {
  rowCount = 0;
  /** @type {Part[]} */
  #parts = [];
  #total = 0;

  get steps() {
    return this.#parts.filter((part) => part.header);
  }

  /**
   * Takes the log's current steps and length. A step that is known already stays as it was folded.
   * @param {HTMLElement[]} headers
   * @param {number} total
   * @param {boolean} isRunning
   */
  update(headers, total, isRunning) {
    const known = new Map(this.steps.map((part) => [part.first, part]));
    this.#total = total;
    this.#parts = [];
    let next = 1;
    for (const header of headers) {
      const [first, last] = [Number(header.dataset.first), Number(header.dataset.last)];
      const isOnlyOrNewest = headers.length === 1 || (isRunning && header === headers.at(-1));
      const isOpen = known.get(first)?.isOpen ?? (header.matches(".stopped") || isOnlyOrNewest);
      // The element stays, so that it keeps the focus.
      const kept = known.get(first)?.header ?? header;
      if (kept.innerHTML !== header.innerHTML) kept.innerHTML = header.innerHTML;
      this.#parts.push({ first: next, last: first - 1, header: null, isOpen: true, row: 0 });
      this.#parts.push({ first, last, header: kept, isOpen, row: 0 });
      next = last + 1;
    }
    this.#parts.push({ first: next, last: Infinity, header: null, isOpen: true, row: 0 });
    this.fold([], true);
  }

  /**
   * @param {Part[]} parts
   * @param {boolean} isOpen
   */
  fold(parts, isOpen) {
    for (const part of parts) part.isOpen = isOpen;
    this.rowCount = 0;
    for (const part of this.#parts) {
      part.row = this.rowCount;
      const lines = Math.max(0, Math.min(part.last, this.#total) - part.first + 1);
      this.rowCount += (part.header ? 1 : 0) + (part.isOpen ? lines : 0);
      if (part.header) part.header.ariaExpanded = String(part.isOpen);
    }
  }

  /** @param {number} line */
  partOf(line) {
    return /** @type {Part} */ (this.#parts.find((part) => Math.max(1, line) <= part.last));
  }

  /**
   * @param {number} row
   * @returns {Spot}
   */
  spotAt(row) {
    const part = /** @type {Part} */ (this.#parts.findLast((part) => part.row <= Math.max(0, row)));
    const offset = row - part.row - (part.header ? 1 : 0);
    return { line: part.first + Math.max(0, offset), isHeader: offset < 0 };
  }

  /**
   * Returns the position of a spot's row, or of its step's header if that step is folded.
   * @param {Spot} spot
   */
  rowOf({ line, isHeader }) {
    const part = this.partOf(line);
    return isHeader || !part.isOpen ? part.row : part.row + (part.header ? 1 : 0) + line - part.first;
  }
}
