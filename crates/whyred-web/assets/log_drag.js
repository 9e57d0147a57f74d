// Follows a drag of the mouse over the log, whose rows come and go while it scrolls.

import { lineAt } from "./screen.js";

/**
 * Keeps marked text to the lines that have been on the screen. A drag over the numbers selects whole lines, and so does
 * marked text that has grown too long to stay in the page.
 * @param {import("./screen.js").Screen} screen
 * @param {(anchor: number, caret: number) => void} selectLines
 */
export function watchDrags(screen, selectLines) {
  /**
   * The drag that is under way: its first line, the last line that it has selected, and the pointer.
   * @type {{ from: number, to: number, isOfLines: boolean, x: number, y: number } | null}
   */
  let drag = null;

  /** Returns the edge of the screen that the pointer has crossed, if any. */
  function crossedEdge() {
    if (!drag) return undefined;
    const { top } = screen.element.getBoundingClientRect();
    return drag.y < top ? "top" : drag.y >= top + screen.element.clientHeight ? "bottom" : undefined;
  }

  /** Beyond an edge, a browser marks all rows up to the end of the page, although they are out of sight. */
  function keepMarkedTextInSight() {
    const edge = crossedEdge();
    const text = edge && screen.rowAtEdge(edge)?.querySelector("samp");
    const marked = getSelection();
    if (!text || !marked?.anchorNode || drag?.isOfLines) return;
    const offset = edge === "top" ? 0 : text.childNodes.length;
    if (marked.focusNode !== text || marked.focusOffset !== offset) marked.extend(text, offset);
  }

  function selectUpToPointer() {
    if (!drag?.isOfLines) return;
    const edge = crossedEdge();
    const line = lineAt(edge ? screen.rowAtEdge(edge) : document.elementFromPoint(drag.x, drag.y));
    // A press that stays on its line is a click.
    if (!line || line === drag.to) return;
    drag.to = line;
    getSelection()?.removeAllRanges();
    selectLines(drag.from, line);
    screen.draw();
  }

  /** @param {MouseEvent} event */
  function move({ clientX, clientY }) {
    if (!drag) return;
    Object.assign(drag, { x: clientX, y: clientY });
    keepMarkedTextInSight();
    selectUpToPointer();
  }

  screen.rows.addEventListener("mousedown", (event) => {
    const from = lineAt(event.target);
    if (!from || event.button !== 0 || event.shiftKey) return;
    const isOfLines = event.target instanceof Element && event.target.matches(".row > :first-child");
    // A number is a link, which the browser would drag away.
    if (isOfLines) event.preventDefault();
    drag = { from, to: from, isOfLines, x: event.clientX, y: event.clientY };
  });
  document.addEventListener("mousemove", move);
  document.addEventListener("mouseup", (event) => {
    move(event);
    if (drag?.isOfLines) getSelection()?.removeAllRanges();
    drag = null;
  });
  document.addEventListener("selectionchange", keepMarkedTextInSight);
  screen.addEventListener("overflow", () => {
    const marked = getSelection();
    const [anchor, caret] = [lineAt(marked?.anchorNode), lineAt(marked?.focusNode)];
    if (drag) drag.isOfLines = true;
    else if (anchor) selectLines(anchor, caret ?? anchor);
    marked?.removeAllRanges();
  });
}
