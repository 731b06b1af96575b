// The images that wait beside the chat's message: pasted, dropped or chosen.

import { byId, element } from "./dom.js";
import { seesImages } from "./models.js";
import { BadField, showProblem } from "./problems.js";

const MAX_IMAGE_MIB = 20; // in base64, that still fits in a request

const picker = byId("image-files");
const list = byId("attachments");
const alert = document.querySelector("#chat-form .error");
let reading = Promise.resolve(); // files are read in turn, so that they keep their order

export function startAttachments() {
  const panel = byId("chat-panel");
  byId("add-image").addEventListener("click", () => picker.click());
  picker.addEventListener("change", () => {
    attachFiles(picker.files);
    picker.value = "";
  });
  panel.addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    const isRichText = types.includes("text/plain") && types.includes("text/html"); // office programs add a picture of it
    if (!files.length || isRichText) return;
    event.preventDefault();
    attachFiles(files);
  });
  // On the whole window, since the browser would leave the page to show a file that misses the panel.
  addEventListener("dragover", (event) => !panel.hidden && event.dataTransfer.types.includes("Files") && event.preventDefault());
  addEventListener("drop", (event) => {
    if (panel.hidden || !event.dataTransfer.files.length) return;
    event.preventDefault();
    attachFiles(event.dataTransfer.files);
  });
}

/** Gives the images as `img` elements, once all have been read, and empties the list. */
export async function takeImages() {
  await reading;
  const images = [...list.querySelectorAll("img")];
  if (images.length) checkModelSees();
  list.replaceChildren();
  return images;
}

export function attach(image) {
  const remove = Object.assign(element("button", "", "×"), { type: "button", ariaLabel: `Remove ${image.alt}` });
  const item = list.appendChild(element("li", "", image, remove));
  remove.addEventListener("click", () => {
    item.remove();
    showProblem(alert);
    byId("prompt").focus();
  });
}

function attachFiles(files) {
  showProblem(alert);
  for (const file of files) {
    reading = reading.then(() => readImage(file)).then(attach, (error) => showProblem(alert, error));
  }
  byId("prompt").focus();
}

function checkModelSees() {
  const model = byId("chat-model").value;
  if (!seesImages(model)) throw new BadField(`“${model}” reads only text. Choose a model that sees images.`);
}

async function readImage(file) {
  checkModelSees();
  const unreadable = new BadField(`“${file.name}” is not a PNG, JPEG, WebP or GIF image that can be read.`);
  if (!picker.accept.split(",").includes(file.type)) throw unreadable;
  if (file.size > MAX_IMAGE_MIB * 2 ** 20) throw new BadField(`“${file.name}” is larger than ${MAX_IMAGE_MIB} MiB.`);
  const reader = new FileReader();
  await new Promise((resolve) => {
    reader.addEventListener("loadend", resolve);
    reader.readAsDataURL(file);
  });
  const image = Object.assign(new Image(), { src: reader.result ?? "", alt: file.name });
  await image.decode().catch(() => Promise.reject(unreadable));
  return image;
}
