// Packs a dropped folder as a tar, so that the daemon reads its files together, as it does those of a folder on disk.

const BLOCK = 512;
const NAME_BYTES = 100;
const encoder = new TextEncoder();

/**
 * Lists the files under a folder, each with its path within the dropped one.
 * @param {FileSystemDirectoryEntry} folder
 * @param {string} prefix
 * @returns {AsyncGenerator<[string, File]>}
 */
async function* filesIn(folder, prefix) {
  const reader = folder.createReader();
  /** @returns {Promise<FileSystemEntry[]>} */
  const nextBatch = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  const entries = [];
  for (let batch = await nextBatch(); batch.length > 0; batch = await nextBatch()) entries.push(...batch);
  for (const entry of entries.sort((one, other) => (one.name < other.name ? -1 : 1))) {
    const path = prefix + entry.name;
    const file = /** @type {FileSystemFileEntry} */ (entry);
    if (entry.isDirectory) yield* filesIn(/** @type {FileSystemDirectoryEntry} */ (entry), `${path}/`);
    else yield [path, await new Promise((resolve, reject) => file.file(resolve, reject))];
  }
}

/**
 * Returns the header, the content and the padding of one member, in GNU tar's format.
 * @param {string} name
 * @param {string} type `0` for a file, and `L` for the long name of the next member
 * @param {Blob} content
 */
function member(name, type, content) {
  const header = new Uint8Array(BLOCK);
  header.set(encoder.encode(name).subarray(0, NAME_BYTES));
  const octal = (/** @type {number} */ value, /** @type {number} */ digits) => value.toString(8).padStart(digits, "0");
  const offsets = { mode: 100, size: 124, time: 136, checksum: 148, type: 156, magic: 257 };
  header.set(encoder.encode(octal(0o644, 7)), offsets.mode);
  header.set(encoder.encode(octal(content.size, 11)), offsets.size);
  header.set(encoder.encode(octal(0, 11)), offsets.time);
  header.set(encoder.encode(type), offsets.type);
  header.set(encoder.encode("ustar  "), offsets.magic);
  // The checksum is the sum of the header's bytes, with spaces in its own place.
  header.fill(32, offsets.checksum, offsets.type);
  const checksum = header.reduce((sum, byte) => sum + byte, 0);
  header.set(encoder.encode(`${octal(checksum, 6)}\0`), offsets.checksum);
  return [header, content, new Uint8Array((BLOCK - (content.size % BLOCK)) % BLOCK)];
}

/**
 * Returns a tar of the folder, under the folder's name. The files stay on disk until it is sent.
 * @param {FileSystemDirectoryEntry} folder
 */
export async function packed(folder) {
  const parts = [];
  for await (const [path, file] of filesIn(folder, "")) {
    if (encoder.encode(path).length >= NAME_BYTES) parts.push(...member("././@LongLink", "L", new Blob([path, "\0"])));
    parts.push(...member(path, "0", file));
  }
  if (parts.length === 0) throw new Error("the folder has no files");
  return new File([...parts, new Uint8Array(2 * BLOCK)], folder.name);
}
