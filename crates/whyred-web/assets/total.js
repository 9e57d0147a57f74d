// Completes a search page that was sent before its jobs were counted: with the total, the charts and the facets.

import { element, one } from "./dom.js";
import { reasonOf, request } from "./request.js";
import { makeOneTabStop } from "./roving.js";

const link = one(document, "#total a.count", HTMLAnchorElement);
const status = element("span", {}, "counting…");
link.before(status);
link.hidden = true;

/** @param {Document} counted the same page with its total */
function complete(counted) {
  const toolbar = one(document, ".toolbar", HTMLElement);
  const shown = new Set([...document.querySelectorAll(".callout")].map((callout) => callout.textContent));
  toolbar.before(...[...counted.querySelectorAll(".callout")].filter((callout) => !shown.has(callout.textContent)));
  one(toolbar, "#total", HTMLElement).replaceChildren(...one(counted, "#total", HTMLElement).childNodes);
  one(toolbar, ".views", HTMLElement).append(...counted.querySelectorAll(".to-facets"));
  toolbar.after(...counted.querySelectorAll(".toolbar + .aside"));
  // The results themselves stay as they are, so the focus and any marked text do too.
  const charts = [...counted.querySelectorAll(".results > .stack > :is(.histogram, .folded, .grid)")];
  const facets = [...counted.querySelectorAll(".results > .facets")];
  one(document, ".results > .stack", HTMLElement).prepend(...charts);
  one(document, ".results", HTMLElement).append(...facets);
  for (const chart of charts.flatMap((part) => [...part.querySelectorAll(".roving")])) makeOneTabStop(chart);
}

try {
  // A form's body has room for a query of any length.
  const response = await request("/", {}, { method: "POST", body: new URL(link.href).searchParams });
  complete(new DOMParser().parseFromString(await response.text(), "text/html"));
} catch (error) {
  status.textContent = `not counted: ${reasonOf(error)} · `;
  link.hidden = false;
}
