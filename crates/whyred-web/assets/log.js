// Sets up the log viewer: its parts, its options, its address, and the following of a running job.

import { element, one, onShortcut } from "./dom.js";
import { Finder, JUMP_PLACE } from "./log_find.js";
import { LogLines } from "./log_lines.js";
import { LineSelection } from "./log_selection.js";
import { Screen } from "./screen.js";

const FOLLOW_MS = 1000;

const viewer = one(document, ".viewer", HTMLElement);
const where = one(viewer, ".where", HTMLElement);
const trouble = one(viewer, ".trouble", HTMLElement);
const unfoldButton = one(viewer, ".unfold", HTMLElement);
const timesBox = one(viewer, "[name=times]", HTMLInputElement);
const focusLine = Number(viewer.dataset.focus);

viewer.classList.add("live");
const firstFind = one(viewer, "[name=find]", HTMLInputElement).defaultValue;
const lines = new LogLines(viewer.dataset.path ?? "", one(viewer, ".canvas", HTMLElement), firstFind);
const screen = new Screen(viewer, lines);
const selection = new LineSelection(viewer, screen, lines);
const finder = new Finder(viewer, screen, lines, selection);

function updateAddress() {
  const given = Object.entries({ lines: selection.text, find: finder.text }).filter(([, value]) => value);
  history.replaceState(history.state, "", given.length > 0 ? `?${new URLSearchParams(given)}` : location.pathname);
}

function describeScreen() {
  const { steps } = screen.layout;
  const step = screen.layout.partOf(screen.topLine).header?.querySelector("b")?.textContent;
  where.textContent = [step, `${lines.total.toLocaleString("en")} lines`].filter(Boolean).join(" · ");
  unfoldButton.hidden = steps.length === 0;
  unfoldButton.textContent = steps.every(({ isOpen }) => isOpen) ? "Fold all" : "Unfold all";
  if (screen.rows.querySelector("time")) viewer.classList.add("has-times");
}

/** On a small screen, the job's heading can push the log below the fold. */
function showViewer() {
  if (viewer.getBoundingClientRect().bottom > innerHeight) viewer.scrollIntoView({ block: "end" });
}

/**
 * Ties a checkbox to the viewer's class of the same name. The choice is remembered for other logs.
 * @param {HTMLInputElement} box
 */
function offerOption(box) {
  const key = `whyred.log.${box.name}`;
  box.checked = localStorage.getItem(key) === "true";
  viewer.classList.toggle(box.name, box.checked);
  box.addEventListener("change", () => {
    const wasInSight = screen.isInSight(selection.caret);
    screen.keepPlace(() => viewer.classList.toggle(box.name, box.checked));
    if (wasInSight) screen.reveal(selection.caret, JUMP_PLACE);
    localStorage.setItem(key, String(box.checked));
  });
}

/** @param {HTMLInputElement} box */
async function follow(box) {
  const showEnd = () => {
    if (!box.checked) return;
    screen.layout.fold([screen.layout.partOf(lines.total)], true);
    screen.pinToEdge("end");
  };
  const stop = () => {
    if (box.checked) screen.release();
    box.checked = false;
  };
  screen.addEventListener("move", () => {
    box.checked = screen.isAtEnd && getSelection()?.isCollapsed !== false;
  });
  selection.addEventListener("change", stop);
  screen.rows.addEventListener("mousedown", stop);
  box.addEventListener("change", () => (box.checked ? showEnd() : screen.release()));
  // A link to a line or to a match opens there.
  box.checked = !selection.caret && !(finder.text && focusLine < lines.total);
  while (lines.isRunning) {
    showEnd();
    await new Promise((resolve) => setTimeout(resolve, FOLLOW_MS));
    await lines.grow();
    if (finder.text && !lines.trouble) await finder.search();
  }
  history.replaceState(null, "");
  if (box.checked) location.reload();
  else
    box.parentElement?.replaceWith(
      element("button", { onclick: () => location.reload() }, "The job has ended. Reload"),
    );
}

/** A line in the address is always shown. Without one, Back and Reload return to where the reader was. */
function openAtFirstPlace() {
  history.scrollRestoration = "manual";
  screen.layout.fold(selection.selectedSteps, true);
  if (!selection.caret && history.state?.top) screen.pin(history.state.top, 0);
  else if (selection.caret || finder.text || focusLine > 1) screen.pin(focusLine, JUMP_PLACE);
  else screen.draw();
  if (selection.caret || finder.text || history.state?.top) showViewer();
}

lines.onChange = () => {
  const message = lines.trouble && `The log cannot be fetched: ${lines.trouble}. Trying again…`;
  if (trouble.textContent !== message) trouble.textContent = message;
  trouble.hidden = !message;
  screen.update();
};
screen.addEventListener("draw", describeScreen);
screen.addEventListener("settle", () => history.replaceState({ top: screen.topLine }, ""));
screen.element.addEventListener("keydown", (event) => {
  if (event.key !== "Home" && event.key !== "End") return;
  event.preventDefault();
  screen.pinToEdge(event.key === "Home" ? "start" : "end");
  for (const name of ["move", "settle"]) screen.dispatchEvent(new Event(name));
});
selection.addEventListener("change", updateAddress);
finder.addEventListener("change", updateAddress);
finder.addEventListener("jump", showViewer);
unfoldButton.addEventListener("click", () => {
  const { steps } = screen.layout;
  screen.fold(steps, !steps.every(({ isOpen }) => isOpen));
});
onShortcut("/", () => finder.input.select());
offerOption(one(viewer, "[name=wrap]", HTMLInputElement));
offerOption(timesBox);

openAtFirstPlace();
if (finder.text) finder.search();
if (lines.isRunning) follow(one(viewer, ".follow", HTMLInputElement));
