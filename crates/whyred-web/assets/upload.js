// Sends dropped files and folders and pasted text to the API, and then opens their explanation.

import { element, one } from "./dom.js";
import { packed } from "./folder.js";
import { reasonOf, request } from "./request.js";

/** @typedef {{ name: string, reason: string }} FileProblem */
/** @typedef {{ jobs: number, files: { jobs: { id: string }[], warnings: string[] }[], failed: FileProblem[], skipped: FileProblem[] }} Report */
/** @typedef {File | FileSystemDirectoryEntry} Upload */

const MAX_NOTES = 20;
/** A link to more jobs than this would be too long a query. */
const MAX_LINKED_JOBS = 5000;
const TOO_LARGE = { 413: "it is larger than whyred takes at once; compress it, or add its parts one by one" };

const section = one(document, ".upload", HTMLElement);
const zone = one(section, ".drop", HTMLElement);
const picker = one(zone, "input", HTMLInputElement);
const form = one(section, "form", HTMLFormElement);
const status = one(section, "[role=status]", HTMLElement);

/** Uploads go one at a time, in the order in which they were asked for. */
let queue = Promise.resolve();

/**
 * @param {string} kind
 * @param {(Node | string)[]} content
 */
const callout = (kind, ...content) => element("p", { className: `callout ${kind}` }, ...content);

/** @param {string} query */
const searchLink = (query) => `/?${new URLSearchParams({ q: query })}`;

/**
 * Returns the notes on an upload, and the link to its run if it held the jobs of just one file.
 * @param {string} name
 * @param {Report} report
 * @returns {{ notes: HTMLElement[], link?: string }}
 */
function describe(name, { jobs, files, failed, skipped }) {
  const ids = [...new Set(files.flatMap((file) => file.jobs.map((job) => job.id)))];
  const notes = [
    ...(jobs > 0 ? failed : [...failed, ...skipped]).map(({ name, reason }) => callout("bad", `${name}: ${reason}`)),
    ...files.flatMap((file) => file.warnings).map((warning) => callout("", `${name}: ${warning}`)),
  ];
  if (notes.length > MAX_NOTES)
    notes.splice(MAX_NOTES, Infinity, callout("", `${name}: ${notes.length - MAX_NOTES} more notes`));
  if (jobs === 0) return { notes: notes.length > 0 ? notes : [callout("bad", `${name} holds no logs`)] };
  const count = `${jobs.toLocaleString("en")} ${jobs === 1 ? "job" : "jobs"}`;
  const listed = jobs > MAX_LINKED_JOBS ? count : element("a", { href: searchLink(`id:${ids.join(",")}`) }, count);
  const left = skipped.length > 0 ? `, and ${skipped.length} of its files skipped as no logs` : "";
  const stored = callout("good", `${name}: `, listed, ` ${jobs === 1 ? "is" : "are"} stored${left}. `);
  const link = files.length === 1 ? `/runs/${ids[0]}` : undefined;
  if (link) stored.append(element("a", { href: link }, "Explain the run"));
  return { notes: [stored, ...notes], link };
}

/** @param {Upload} upload */
async function send(upload) {
  try {
    const file = upload instanceof File ? upload : await packed(upload);
    const parameters = { name: file.name, keep_going: "true" };
    const response = await request("/api/v1/ingest", parameters, { method: "POST", body: file }, TOO_LARGE);
    return describe(file.name, await response.json());
  } catch (error) {
    return { notes: [callout("bad", `${upload.name}: ${reasonOf(error)}`)], link: undefined };
  }
}

/** @param {HTMLElement} note */
function showNote(note) {
  status.append(note);
  note.scrollIntoView({ block: "nearest" });
}

/** @param {Upload[]} uploads */
function enqueue(uploads) {
  for (const upload of uploads) {
    const progress = callout("", `Reading ${upload.name}…`);
    showNote(progress);
    queue = queue.then(async () => {
      const { notes, link } = await send(upload);
      progress.replaceWith(...notes);
      for (const note of notes.toReversed()) note.scrollIntoView({ block: "nearest" });
      // Leaving the page would hide any other note.
      if (link && status.children.length === 1) location.assign(link);
    });
  }
}

picker.addEventListener("change", () => {
  enqueue([...(picker.files ?? [])]);
  // Otherwise, choosing the same file again would be no change.
  picker.value = "";
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  const text = one(form, "textarea", HTMLTextAreaElement).value;
  const isOneLine = !/[\r\n]/.test(text.trim());
  // The search page leads from an address to its run. JSON and XML may well be one line.
  if (/^\s*https?:\/\/\S+\s*$/i.test(text)) location.assign(searchLink(text.trim()));
  else if (isOneLine && !/^\s*(\{\s*"|\[\s*\{|<[?\w])/.test(text)) {
    const search = element("a", { href: searchLink(text.trim()) }, "Search the logs for it");
    showNote(callout("", "One line is no log and no run page, so it was not stored. ", search));
  } else enqueue([new File([text], "pasted")]);
});
// A file that misses the zone would otherwise replace the page.
for (const name of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
  document.addEventListener(name, (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    zone.classList.toggle("over", name === "dragover");
    if (name !== "drop") return;
    /** @param {DataTransferItem} item */
    const asUpload = (item) => {
      const entry = item.webkitGetAsEntry();
      return (entry?.isDirectory ? /** @type {FileSystemDirectoryEntry} */ (entry) : item.getAsFile()) ?? [];
    };
    enqueue([...event.dataTransfer.items].flatMap(asUpload));
  });
}
