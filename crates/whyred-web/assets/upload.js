// Sends dropped files and pasted text to the API, and then opens their explanation.

import { element, one } from "./dom.js";

/** @typedef {{ name: string, reason: string }} FileProblem */
/** @typedef {{ files: { jobs: { id: string }[], warnings: string[] }[], failed: FileProblem[], skipped: FileProblem[] }} Report */

const section = one(document, ".upload", HTMLElement);
const zone = one(section, ".drop", HTMLElement);
const picker = one(zone, "input", HTMLInputElement);
const form = one(section, "form", HTMLFormElement);
const status = one(section, "[role=status]", HTMLElement);

/**
 * @param {string} kind
 * @param {(Node | string)[]} content
 */
const callout = (kind, ...content) => element("p", { className: `callout ${kind}` }, ...content);

/**
 * Uploads one file. Returns the notes to show, and the link to its run if it held a job.
 * @param {File} file
 * @returns {Promise<{ notes: HTMLElement[], link?: string }>}
 */
async function send(file) {
  const parameters = new URLSearchParams({ name: file.name, keep_going: "true" });
  const response = await fetch(`/api/v1/ingest?${parameters}`, { method: "POST", body: file }).catch(() => null);
  const reply = await response?.json().catch(() => null);
  if (!response?.ok) return { notes: [callout("bad", `${file.name}: ${reply?.detail ?? "it could not be sent"}`)] };
  /** @type {Report} */
  const { files, failed, skipped } = reply;
  const jobs = files.flatMap((entry) => entry.jobs);
  const problems = jobs.length > 0 ? failed : [...failed, ...skipped];
  const notes = [
    ...problems.map(({ name, reason }) => callout("bad", `${name}: ${reason}`)),
    ...files.flatMap((entry) => entry.warnings).map((warning) => callout("", `${file.name}: ${warning}`)),
  ];
  if (!jobs[0]) return { notes: notes.length > 0 ? notes : [callout("bad", `${file.name} holds no logs`)] };
  const link = `/runs/${jobs[0].id}`;
  const stored = `${file.name}: ${jobs.length} ${jobs.length === 1 ? "job is" : "jobs are"} stored. `;
  return { notes: [callout("good", stored, element("a", { href: link }, "Explain the run")), ...notes], link };
}

/** @param {File[]} files */
async function upload(files) {
  status.replaceChildren();
  for (const file of files) {
    const progress = status.appendChild(callout("", `Reading ${file.name}…`));
    const { notes, link } = await send(file);
    progress.replaceWith(...notes);
    if (link && files.length === 1 && notes.length === 1) location.assign(link);
  }
}

picker.addEventListener("change", () => upload([...(picker.files ?? [])]));
form.addEventListener("submit", (event) => {
  event.preventDefault();
  const text = one(form, "textarea", HTMLTextAreaElement).value;
  // The search page leads from an address to its run.
  if (/^\s*https?:\/\/\S+\s*$/i.test(text)) location.assign(`/?${new URLSearchParams({ q: text.trim() })}`);
  else upload([new File([text], "pasted")]);
});
// A file that misses the zone would otherwise replace the page.
for (const name of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
  document.addEventListener(name, (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    zone.classList.toggle("over", name === "dragover");
    if (name === "drop") upload([...event.dataTransfer.files]);
  });
}
