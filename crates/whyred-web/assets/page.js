// Starts the behaviour that all pages share.

import { postLongAddresses } from "./long_links.js";
import { makeOneTabStop } from "./roving.js";

postLongAddresses();
for (const chart of document.querySelectorAll(".roving")) makeOneTabStop(chart);

// A browser may keep a whole page in memory for Back, even after its user has signed out.
addEventListener("pageshow", (event) => {
  if (!event.persisted || !document.querySelector("form.session")) return;
  document.body.hidden = true;
  location.reload();
});
