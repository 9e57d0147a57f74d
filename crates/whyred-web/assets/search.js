// Drives the search box: Enter searches, the server suggests completions, and an error is underlined in place.

import { element, one, onShortcut } from "./dom.js";

/** @typedef {{ word: string, suggestions: { text: string, note: string }[], fault: [string, string, string] | null }} Completions */

const form = one(document, "form.search", HTMLFormElement);
const box = one(form, "textarea", HTMLTextAreaElement);
const mirror = one(form, ".mirror", HTMLElement);
const list = one(form, "#suggestions", HTMLElement);

/** @type {Completions | null} */
let offered = null;
let active = -1;
/** A counter that rises whenever a pending reply becomes obsolete, so that the reply is ignored. */
let turn = 0;

function close() {
  turn += 1;
  offered = null;
  list.hidden = true;
  activate(-1);
}

/** @param {number} index */
function activate(index) {
  active = index;
  for (const [position, item] of [...list.children].entries()) item.ariaSelected = String(position === index);
  if (index < 0) box.removeAttribute("aria-activedescendant");
  else box.setAttribute("aria-activedescendant", `suggestion-${index}`);
}

async function complete() {
  close();
  mirror.textContent = box.value;
  box.ariaInvalid = null;
  const [own, caret] = [turn, box.selectionEnd];
  const body = new URLSearchParams({ before: box.value.slice(0, caret), after: box.value.slice(caret) });
  const response = await fetch("/complete", { method: "POST", body }).catch(() => null);
  /** @type {Completions | null} */
  const completions = response?.ok ? await response.json().catch(() => null) : null;
  if (!completions || own !== turn) return;
  offered = completions;
  if (completions.fault) {
    const [before, fault, after] = completions.fault;
    mirror.replaceChildren(before, element("u", {}, fault), after);
    box.ariaInvalid = "true";
  }
  const items = completions.suggestions.map(({ text, note }, index) => {
    const item = element(
      "li",
      { id: `suggestion-${index}`, role: "option" },
      element("code", {}, text),
      element("small", {}, note),
    );
    item.addEventListener("click", () => accept(index));
    return item;
  });
  list.replaceChildren(...items);
  list.hidden = items.length === 0;
}

/** @param {number} index */
function accept(index) {
  const text = offered?.suggestions[index]?.text;
  if (!offered || text === undefined) return;
  const isField = /:"?$/.test(text);
  // The caret may stand inside the word, so the rest of the word is replaced too.
  const rest = (isField ? /^[\w.]*:?/ : /^[^\s,)|]* ?/).exec(box.value.slice(box.selectionEnd))?.[0] ?? "";
  const end = box.selectionEnd + rest.length;
  const space = isField || /[ (]$/.test(text) || /[,)]/.test(box.value.charAt(end)) ? "" : " ";
  box.setRangeText(text + space, box.selectionEnd - offered.word.length, end, "end");
  complete();
}

box.addEventListener("input", complete);
box.addEventListener("blur", close);
box.addEventListener("click", close);
// A click on a suggestion must leave the caret where it is.
list.addEventListener("mousedown", (event) => event.preventDefault());
box.addEventListener("keydown", (event) => {
  const size = list.hidden ? 0 : list.children.length;
  if (event.isComposing) return;
  if (size > 0 && event.key === "ArrowDown") activate((active + 1) % size);
  else if (size > 0 && event.key === "ArrowUp") activate((active <= 0 ? size : active) - 1);
  else if (active >= 0 && ["Enter", "Tab"].includes(event.key)) accept(active);
  else if (event.key === "Enter" && !event.shiftKey) form.requestSubmit();
  else return ["Escape", "ArrowLeft", "ArrowRight", "Home", "End"].includes(event.key) ? close() : undefined;
  event.preventDefault();
});
// A long paste takes little room until someone edits it, so that its results are in view.
box.addEventListener("input", () => form.classList.add("edited"));

function enter() {
  box.focus();
  box.setSelectionRange(box.value.length, box.value.length);
}

onShortcut("/", enter);
if (matchMedia("(hover: hover)").matches && (box.ariaInvalid || !(location.search || box.value))) enter();
