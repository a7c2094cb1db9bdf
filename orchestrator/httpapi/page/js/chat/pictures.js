// The pictures that wait to go with the next message.

import { byId, element, field, say } from "../dom.js";
import { size, sum } from "../format.js";

/** @typedef {{name: string, url: string}} Picture with a data: URL */

const TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif"];
// How their files begin. A browser gives a file the type of its name.
const SIGNATURE = /^(?:\x89PNG|\xff\xd8\xff|RIFF.{4}WEBP|GIF8)/s;
const NOT_A_PICTURE = "it is not a PNG, JPEG, WebP or GIF picture";
const MAX_PICTURES = 8;
// In base64 they grow by a third, and a request may have 32 MiB.
const MAX_BYTES = 20 << 20;

/** @type {Map<File, Promise<Picture>>} */
const attached = new Map();

export const hasPictures = () => attached.size > 0;

/** @param {Picture} picture */
export const thumbnail = ({ name, url }) => Object.assign(element("img", ""), { src: url, alt: name });

export function dropPictures() {
  attached.clear();
  byId("attached").replaceChildren();
}

/** Those that can be read. */
export async function pictures() {
  return (await Promise.allSettled(attached.values())).flatMap((read) => read.status === "fulfilled" ? [read.value] : []);
}

/** @param {File} file @returns {Promise<string>} */
const dataURL = (file) => new Promise((resolve, reject) => {
  const reader = new FileReader();
  reader.onload = () => resolve(String(reader.result));
  reader.onerror = () => reject(reader.error);
  reader.readAsDataURL(file);
});

/** @param {File} file @returns {Promise<Picture>} */
async function readPicture(file) {
  const start = new Uint8Array(await file.slice(0, 12).arrayBuffer());
  if (!SIGNATURE.test(String.fromCharCode(...start))) throw new TypeError(NOT_A_PICTURE);
  (await createImageBitmap(file)).close(); // which fails for a damaged one
  return { name: file.name, url: await dataURL(file) };
}

/** @param {File} file */
function objection(file) {
  if (byId("attach").hidden) return "this model does not take pictures";
  if (!TYPES.includes(file.type)) return NOT_A_PICTURE;
  if (attached.size === MAX_PICTURES) return `a message takes ${MAX_PICTURES} pictures at most`;
  const bytes = sum([file, ...attached.keys()].map((other) => other.size));
  return bytes > MAX_BYTES ? `a message takes ${size(MAX_BYTES)} of pictures at most` : undefined;
}

/** @param {File} file */
function attach(file) {
  const complain = (/** @type {string} */ reason) => byId("chat-error").append(`Cannot attach ${file.name}: ${reason}. `);
  const reason = objection(file);
  if (reason) return complain(reason);
  const button = Object.assign(element("button", "picture"), { type: "button", title: "Remove", ariaLabel: `Remove ${file.name}` });
  const remove = () => {
    attached.delete(file);
    button.remove();
  };
  button.addEventListener("click", () => {
    remove();
    byId("prompt").focus();
  });
  byId("attached").append(button);
  const read = readPicture(file);
  attached.set(file, read);
  read.then((picture) => button.append(thumbnail(picture)), (error) => {
    remove();
    complain(error instanceof TypeError ? error.message : "it cannot be read");
  });
}

/** @param {Event} event @param {FileList | null | undefined} files */
function attachAll(event, files) {
  if (!files?.length) return;
  event.preventDefault();
  say("chat-error", "");
  for (const file of files) attach(file);
}

export function startPictures() {
  const [chat, input] = [byId("chat"), field("files")];
  input.accept = TYPES.join();
  byId("attach").addEventListener("click", () => input.click());
  input.addEventListener("change", (event) => {
    attachAll(event, input.files);
    input.value = "";
  });
  chat.addEventListener("paste", (event) => {
    // Office programs put a picture of the copied text beside the text.
    if (!event.clipboardData?.types.includes("text/rtf")) attachAll(event, event.clipboardData?.files);
  });
  chat.addEventListener("dragover", (event) => {
    if (event.dataTransfer?.types.includes("Files")) event.preventDefault();
  });
  chat.addEventListener("drop", (event) => attachAll(event, event.dataTransfer?.files));
}
