// Implements the log viewer's controls: selecting lines, searching, folding and following.

import { element, one, onShortcut } from "./dom.js";
import { Screen } from "./screen.js";

const FOLLOW_MS = 1000;
/** The position of a line after a jump to it, from the top of the screen. */
const JUMP_PLACE = 0.3;

const viewer = one(document, ".viewer", HTMLElement);
const form = one(viewer, "form", HTMLFormElement);
const input = one(form, "input", HTMLInputElement);
const counter = one(form, "output", HTMLOutputElement);
const caption = one(viewer, ".selection p", HTMLElement);
const elsewhere = one(viewer, ".selection a", HTMLAnchorElement);
const where = one(viewer, ".where", HTMLElement);

viewer.classList.add("live");
const screen = new Screen(viewer, input.value);
/** The fixed and the moving end of the selection. */
let [anchor, caret] = [Number(viewer.dataset.first ?? 0), Number(viewer.dataset.last ?? 0)];
/** @type {{ find: string, lines: number[], has_more: boolean, warning?: string }} */
let found = { find: input.value, lines: [], has_more: false };
/** The line of a match that may lie far to the right, until its row has been fetched. */
let awaited = input.value ? Number(viewer.dataset.focus) : 0;
const followBox = viewer.querySelector("input.follow");

const range = () => (screen.selection ? [...new Set(screen.selection)].join("-") : "");

function updateAddress() {
  const parameters = new URLSearchParams(
    Object.entries({ lines: range(), find: found.find }).filter(([, value]) => value),
  );
  history.replaceState(history.state, "", parameters.size > 0 ? `?${parameters}` : location.pathname);
}

/**
 * @param {number} line
 * @param {boolean} extend
 * @param {number} [place]
 */
function select(line, extend, place) {
  caret = Math.max(1, Math.min(line, screen.total));
  if (!extend || !screen.selection) anchor = caret;
  screen.selection = [Math.min(anchor, caret), Math.max(anchor, caret)];
  if (followBox instanceof HTMLInputElement) followBox.checked = false;
  screen.unfold(screen.selection);
  screen.reveal(caret, place);
  updateAddress();
}

/** Text that is selected with the mouse is searched for in place of whole lines. */
function describeSelection() {
  const marked = getSelection();
  const part = marked && screen.rows.contains(marked.anchorNode) ? marked.toString().trim().slice(0, 1000) : "";
  if (!part && !screen.selection) return;
  const label = part ? "Marked text" : `${anchor === caret ? "Line" : "Lines"} ${range()}`;
  const text = part || (anchor === caret ? screen.text(caret) : "");
  if (caption.textContent !== `${label} ${text}`) {
    const wasInSight = !part && screen.isInSight(caret);
    caption.replaceChildren(element("b", {}, label), " ", element("samp", {}, text));
    // A long line makes the caption taller, which may cover that very line.
    if (wasInSight && !screen.isInSight(caret)) screen.reveal(caret);
  }
  elsewhere.search = String(new URLSearchParams({ lines: range(), find: part }));
  elsewhere.hidden = false;
}

function countMatches() {
  const { find, lines, has_more, warning } = found;
  const total = `${lines.length.toLocaleString("en")}${has_more ? "+" : ""}`;
  const position = lines.indexOf(caret) + 1;
  const text =
    position > 0
      ? `${position.toLocaleString("en")} of ${total}`
      : `${total} matching ${total === "1" ? "line" : "lines"}`;
  counter.value = find ? [text, lines.length === 0 && warning].filter(Boolean).join("; ") : "";
}

/** @param {string} find */
async function search(find) {
  const response = await fetch(`${screen.path}/find?${new URLSearchParams({ find })}`).catch(() => null);
  if (!response?.ok) {
    counter.value = "The daemon does not answer";
    return;
  }
  if (find !== found.find) screen.highlight(find);
  found = { find, ...(await response.json()) };
  updateAddress();
  countMatches();
}

/** @param {boolean} forwards */
async function goToMatch(forwards) {
  const isNew = input.value !== found.find;
  if (isNew || screen.isRunning) await search(input.value);
  const from = screen.selection && !isNew ? caret : screen.top.line - 1;
  const { lines } = found;
  const line = forwards
    ? (lines.find((other) => other > from) ?? lines[0])
    : (lines.findLast((other) => other < from) ?? lines.at(-1));
  if (line === undefined) return;
  awaited = line;
  select(line, false, JUMP_PLACE);
  screen.draw();
  countMatches();
}

function showAwaitedMatch() {
  const mark = screen.rows.querySelector(`[data-line="${awaited}"] mark`);
  if (!mark || !screen.isInSight(awaited)) return;
  awaited = 0;
  const [own, box] = [mark.getBoundingClientRect(), screen.element.getBoundingClientRect()];
  if (own.left < box.left || own.right > box.right) screen.element.scrollLeft += own.left - box.left - box.width / 3;
}

/** @param {HTMLInputElement} box */
async function follow(box) {
  screen.element.addEventListener("scroll", () => {
    box.checked = screen.isAtEnd;
  });
  box.checked = !screen.selection;
  while (screen.isRunning) {
    await new Promise((resolve) => setTimeout(resolve, FOLLOW_MS));
    await screen.grow();
    if (box.checked) screen.reveal(screen.total);
    else screen.draw();
  }
  history.replaceState(null, "");
  if (box.checked) location.reload();
  else box.parentElement?.replaceWith(element("a", { href: location.pathname }, "The job has ended. Reload"));
}

screen.onDraw = () => {
  const step = screen.top.part.header?.querySelector("b")?.textContent;
  where.textContent = [step, `${screen.total.toLocaleString("en")} lines`].filter(Boolean).join(" · ");
  describeSelection();
  showAwaitedMatch();
};
document.addEventListener("selectionchange", describeSelection);
screen.rows.addEventListener("click", (event) => {
  const target = /** @type {Element} */ (event.target);
  const [line, isNumber] = [Number(target.closest("div")?.dataset.line), target.matches(".row > :first-child")];
  if (!line || target.matches(".rest") || event.ctrlKey || event.metaKey) return;
  if (!isNumber && !event.shiftKey && getSelection()?.toString()) return;
  event.preventDefault();
  getSelection()?.removeAllRanges();
  select(line, event.shiftKey);
  screen.element.focus({ preventScroll: true });
});
screen.element.addEventListener("keydown", (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (event.target !== screen.element || event.ctrlKey || event.metaKey || event.altKey) return;
  const starts = [screen.selection ? caret : 0, Number(viewer.dataset.focus)];
  const start = starts.find((line) => screen.isInSight(line)) ?? screen.top.line;
  if (step) select(start === caret && screen.selection ? caret + step : start, event.shiftKey);
  else if (event.key === "Enter" && screen.selection) elsewhere.click();
  else return;
  event.preventDefault();
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  goToMatch(true);
});
input.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !event.shiftKey) return;
  event.preventDefault();
  goToMatch(false);
});
// Back and Reload return to the same place in the log.
screen.element.addEventListener("scrollend", () => history.replaceState({ top: screen.top.line }, ""));
one(form, ".previous", HTMLElement).addEventListener("click", () => goToMatch(false));
viewer.querySelector(".unfold")?.addEventListener("click", (event) => {
  const [button, line] = [/** @type {HTMLElement} */ (event.target), screen.top.line];
  const opens = button.textContent === "Unfold all";
  screen.fold(screen.steps, opens);
  if (opens) screen.reveal(line, 0);
  button.textContent = opens ? "Fold all" : "Unfold all";
});
onShortcut("/", () => input.select());

if (anchor) screen.selection = [anchor, caret];
if (screen.steps.length === 1 || screen.isRunning) screen.fold(screen.steps.slice(-1), true);
if (screen.selection) screen.unfold(screen.selection);
if (history.state?.top) screen.reveal(history.state.top, 0);
else if (viewer.dataset.focus !== "1" || anchor) screen.reveal(Number(viewer.dataset.focus), JUMP_PLACE);
screen.draw();
if (input.value) search(input.value);
if (screen.isRunning) follow(one(viewer, ".follow", HTMLInputElement));
