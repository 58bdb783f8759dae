// The browser asks for no picture, since a few dozen requests would cost several times what a page
// does. One that a script waits for counts as loaded. Frameworks listen to every picture, so it is
// really fetched only if the page has a handler for its failure, or has made it to be loaded.
const Picture = HTMLImageElement, madePictures = new WeakSet(), pictures = new WeakMap();
afterNew("Image", (picture) => madePictures.add(picture));

const UNKNOWN = { width: 1, height: 1 }, BROKEN = { width: 0, height: 0 };
const sizeOf = async (picture) => {
  const isWanted = picture.onerror || madePictures.has(picture);
  if (!isWanted || !picture.src.replace("blob:", "").startsWith(`${origin}/`)) return UNKNOWN;
  const response = await realFetch(picture.src, { headers: { Accept: "image/*" } });
  const file = await response.blob();
  return response.ok && !file.type.startsWith("text/") ? createImageBitmap(file) : BROKEN;
};
const addressOf = (picture) => picture.src || picture.srcset;
const isOurs = (picture) => addressOf(picture) && !addressOf(picture).startsWith("data:");
const stateOf = (picture) => {
  const address = addressOf(picture);
  if (pictures.get(picture)?.address !== address) {
    const state = { address };
    state.loaded = sleep(8).then(() => sizeOf(picture)).catch(() => UNKNOWN).then((size) => {
      state.size = size;
      if (pictures.get(picture) !== state) return;
      picture.dispatchEvent(new Event(size === BROKEN ? "error" : "load"));
    });
    pictures.set(picture, state);
  }
  return pictures.get(picture);
};
const awaitedPictures = new Set();
const loadPictures = () => [...awaitedPictures].filter(isOurs).forEach(stateOf);
const awaitPicture = (picture) => {
  awaitedPictures.add(picture);
  if (isOurs(picture)) stateOf(picture);
  onChanges(loadPictures);
};
afterSet(Picture.prototype, "src", (picture) => awaitedPictures.has(picture) && awaitPicture(picture));

after(Picture.prototype, "complete", (it) => (isOurs(it) ? !!stateOf(it).size : null));
for (const side of ["Width", "Height"]) {
  const name = side.toLowerCase();
  const measure = (picture, _args, real) => {
    const size = !real && isOurs(picture) ? pictures.get(picture)?.size : null;
    if (size === UNKNOWN) lacks.add("picture");
    return size?.[name];
  };
  for (const each of [`natural${side}`, name]) after(Picture.prototype, each, measure);
}
// The browser's own would also wait for a frame.
Picture.prototype.decode = async function () {
  if (!isOurs(this)) return void (await sleep(16));
  await stateOf(this).loaded;
  if (stateOf(this).size === BROKEN) throw new DOMException("It can't be decoded.", "EncodingError");
};
