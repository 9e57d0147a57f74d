// Puts text on the clipboard.

/**
 * Copies text that may still be on its way. It must be called from a click or a key.
 * @param {Promise<string>} text
 */
export async function copy(text) {
  // Browsers offer their clipboard API only over HTTPS and on localhost.
  if (!navigator.clipboard) return copyByCommand(await text);
  const blob = text.then((content) => new Blob([content], { type: "text/plain" }));
  const written = navigator.clipboard.write([new ClipboardItem({ "text/plain": blob })]).then(
    () => true,
    () => false,
  );
  const content = await text;
  if (!(await written)) copyByCommand(content);
}

/** @param {string} text */
function copyByCommand(text) {
  /** @param {ClipboardEvent} event */
  const fill = (event) => {
    event.preventDefault();
    event.stopImmediatePropagation();
    event.clipboardData?.setData("text/plain", text);
  };
  addEventListener("copy", fill, true);
  const isCopied = document.execCommand("copy");
  removeEventListener("copy", fill, true);
  if (!isCopied) throw new Error("the browser does not allow it");
}
